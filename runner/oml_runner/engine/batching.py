"""Which streams and candidates go through the learner together."""

from collections.abc import Iterator
from typing import NamedTuple

from oml_runner.core.seeds import SeedKey


class StreamBatch(NamedTuple):
    """What one rollout covers. It holds only numbers, so that it can be checkpointed."""

    tuning: bool
    length: int
    """The count at which each stream ends. The rollout stops at its own last count."""
    counts: list[int]
    streams: list[int]
    candidates: list[int]

    def names(self, seed: int) -> list[SeedKey]:
        """Name the streams. A stream depends on nothing else, so every arm gets the same ones."""
        return [(seed, "tuning" if self.tuning else "report", self.length, s) for s in self.streams]


def in_batches(whole: StreamBatch, copies: int) -> Iterator[StreamBatch]:
    """Split into batches of at most `copies`. A stream's candidates stay together first."""
    candidates = min(copies, len(whole.candidates))
    streams = copies // candidates
    for first_stream in range(0, len(whole.streams), streams):
        for first_candidate in range(0, len(whole.candidates), candidates):
            yield whole._replace(
                streams=whole.streams[first_stream : first_stream + streams],
                candidates=whole.candidates[first_candidate : first_candidate + candidates],
            )
