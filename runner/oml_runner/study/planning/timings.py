"""What a trial of one work unit reports. Times are seconds, forecast for the whole of each run."""

from pydantic import BaseModel


class EvaluationTiming(BaseModel):
    features: str
    """Evaluations of one work unit share their encoding if this is the same."""
    encoding: float
    encoded_once: bool
    """Whether all work units share it, as they do a frozen backbone's."""
    streams: float


class Timings(BaseModel):
    device: str = ""
    start: float = 0.0
    """The time that the worker's process takes to start."""
    pretraining: float = 0.0
    evaluations: dict[str, EvaluationTiming] = {}
    peak_bytes: int = 0
    failure: str | None = None
