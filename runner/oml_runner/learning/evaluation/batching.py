"""How many streams and candidates go through a stream together."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning import devices
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.evaluation.rollout import StreamBatch
from oml_runner.learning.online.heads import Head

_MIB = 1024**2
# A rule that rewrites its state at every step must keep it in the CPU's cache. Factored SGD
# visits its weights once in a chunk of steps, and gains more from sharing each step's overhead.
_CPU_BYTES = {"every step": 2 * _MIB, "factored": 16 * _MIB}
_MOST_CPU_COPIES = 64
# Moments, gradients, penalties and temporaries are all as large as the weights.
_GPU_HEADROOM = 32
_MOST_GPU_COPIES = 1024


@dataclass(frozen=True)
class Room:
    """What a learner needs to know to say how many of its copies should run at once."""

    device: torch.device
    features: int
    outputs: int
    head: Head
    weights: int
    """Of one copy of the head."""
    candidates: int
    """That are to be tried on each stream."""

    @classmethod
    def of(cls, representation: Representation, protocol: Evaluation, whole: StreamBatch) -> Self:
        problem = representation.problem
        outputs = protocol.stream_outputs(whole.length, classes=problem.has_classes)
        layers = representation.online_layers(protocol, outputs)
        widths = [*representation.network.widths[:-1], outputs]
        weights = sum(weight.numel() for weight in layers.encoder_weights)
        weights += sum((inputs + 1) * units for inputs, units in pairwise(widths))
        return cls(problem.device, widths[0], outputs, layers.head, weights, len(whole.candidates))

    def copies_of(self, numbers: int, *, factored: bool = False) -> int:
        """How many copies fit, if each one's state has so many numbers."""
        if (capacity := devices.capacity(self.device)) is not None:
            budget, most = capacity // _GPU_HEADROOM, _MOST_GPU_COPIES
        else:
            budget, most = _CPU_BYTES["factored" if factored else "every step"], _MOST_CPU_COPIES
        return max(1, min(budget // (4 * numbers), most))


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
