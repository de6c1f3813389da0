"""Refuse a module whose output for one sample depends on the others in its batch.

Which samples share a batch is a matter of speed here, so such a score would mean nothing.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.seeds import seeded_globals

PROBE_SAMPLES = 6

_TOLERANCE = 1e-3


@torch.no_grad()
def require_independent(name: str, run: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
    """Raise if `run`, which maps [sample, ...] to [sample, ...], mixes the samples."""

    def outputs_of(samples: Tensor) -> Tensor:
        with seeded_globals("independence"):  # Any noise is then the same each time.
            return run(samples.clone()).double().nan_to_num(0, 0, 0)

    usual = outputs_of(inputs)
    for kept in (0, 1):
        # Every second sample stays, and the first of those takes the others' places.
        changed = inputs.clone()
        changed[1 - kept :: 2] = inputs[kept]
        difference = (outputs_of(changed) - usual)[kept::2].abs().max()
        if difference > _TOLERANCE * usual.abs().max():
            raise OwnCodeError(
                f"{name} mixes the samples of a batch even in evaluation mode, so a score would "
                "depend on which samples happen to share one. Look for batch normalisation with "
                "track_running_stats=False, or a sequence module without batch_first=True"
            )
