"""How many copies of a learner fit on a device at once."""

from dataclasses import dataclass

import torch

from oml_runner.nn import devices
from oml_runner.nn.online_layers import OnlineLayers

_MIB = 1024**2
# A rule that rewrites its state at every step must keep it in the CPU's cache. Factored SGD
# visits its weights once in a chunk of steps, and gains more from sharing each step's overhead.
_CPU_BYTES = {"every step": 2 * _MIB, "factored": 16 * _MIB}
_MOST_CPU_COPIES = 64
# Moments, gradients, penalties and temporaries are all as large as the weights.
_GPU_HEADROOM = 32
_MOST_GPU_COPIES = 1024


@dataclass(frozen=True)
class MemoryBudget:
    """What a learner needs to know to say how many of its copies should run at once."""

    device: torch.device
    features: int
    outputs: int
    layers: OnlineLayers
    weights: int
    """The number of weights in one copy of those layers."""
    candidates: int
    """The number of candidates that each stream tries."""

    def copies_of(self, numbers: int, *, factored: bool = False) -> int:
        """Return how many copies fit, if each one's state has so many numbers."""
        if (capacity := devices.capacity(self.device)) is not None:
            budget, most = capacity // _GPU_HEADROOM, _MOST_GPU_COPIES
        else:
            budget, most = _CPU_BYTES["factored" if factored else "every step"], _MOST_CPU_COPIES
        return max(1, min(budget // (4 * numbers), most))
