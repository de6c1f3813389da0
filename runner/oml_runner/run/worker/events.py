"""A run's TensorBoard events. Nothing that goes wrong here fails the run."""

import re
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_runner.engine.training import Training, learning_rate
from oml_runner.metrics.base import METRIC_PREFIX, SCORES
from oml_runner.run.worker.driver import log
from oml_runner.study.planning.work import PlannedRun

_LONGEST_NAME_BYTES = 200
# A start tells the reader to drop what an earlier attempt wrote from this step on.
_START = ({"file_version": "brain.Event:2"}, {"session_log": {"status": "START"}})


class EventFile:
    """One attempt's file. Without a study's folder it writes nothing."""

    def __init__(self, study: Path | None, run: PlannedRun) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self._path = study and study / _folder_name(run) / name
        self._unwritten: list[Mapping[str, object]] = [*_START]
        self._last: tuple[float, int] | None = None

    def after_step(self, training: Training) -> None:
        """Write whatever the step has added to the training's history."""
        step, history, scalars = training.completed, training.history, {}
        now, samples = time.monotonic(), training.samples_seen
        if history["step"][-1:] == [step]:
            scalars["training/loss"] = history["loss"][-1]
            scalars["training/learning_rate"] = learning_rate(training.method, step - 1)
            if self._last and now > self._last[0]:
                pace = (samples - self._last[1]) / (now - self._last[0])
                scalars["training/samples_per_second"] = pace
        for name, curve in history.get("logged", {}).items():
            if curve["step"][-1] == step:
                scalars[f"logged/{name}"] = curve["value"][-1]
        if history["validation_step"][-1:] == [step]:
            scalars["validation/score"] = history["validation_score"][-1]
        if scalars or self._unwritten:
            self._write(step, scalars)
            self._last = now, samples

    def write_scores(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Write the scores against the number of classes or functions learned."""
        names = [name for name in arrays if name in SCORES or name.startswith(METRIC_PREFIX)]
        for row, count in enumerate(arrays["learned"].tolist()):
            means = {n.removeprefix(METRIC_PREFIX): float(np.mean(arrays[n][row])) for n in names}
            self._write(count, {f"evaluation/{name}": mean for name, mean in means.items()})
        self._write(count, {f"final/{name}": mean for name, mean in means.items()})

    def _write(self, step: int, scalars: Mapping[str, float]) -> None:
        contents, self._unwritten = self._unwritten, []
        if values := [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]:
            contents.append({"summary": {"value": values}})
        try:
            if self._path:
                _append(self._path, step, contents)
        except Exception as error:
            log.warning("no more TensorBoard events are written: %r", error)
            self._path = None


def _append(path: Path, step: int, contents: list[Mapping[str, object]]) -> None:
    # Not SummaryWriter, whose thread and buffer lose or block on what a killed job last wrote.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for content in contents:
            event = Event(wall_time=time.time(), step=step, **content)
            RecordWriter(file).write(event.SerializeToString())


def _folder_name(run: PlannedRun) -> str:
    """Return as much of the label as a folder's name holds, and the id, which an edit changes."""
    label = re.sub(r"[^\w =.,+-]", "_", run.label).lstrip(".")
    return f"{label.encode()[:_LONGEST_NAME_BYTES].decode(errors='ignore')} {run.id[:6]}"
