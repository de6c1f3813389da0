"""Score each copy of a learner on the tasks that it has learned."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap

import numpy as np
import torch
from torch import Tensor

from oml_runner.core.seeds import seeded_globals
from oml_runner.datasets.problem import Numbers
from oml_runner.engine.allocations import bytes_per_sample
from oml_runner.engine.measuring import Predictions
from oml_runner.engine.streams import Side, StreamSamples, uploaded
from oml_runner.nn import devices
from oml_runner.nn.copies import Copies
from oml_runner.nn.independence import PROBE_SAMPLES, require_independent

_SCORED_VALUES = 2**22
"""Features or outputs that a CPU scores at once."""
_SCORING_BYTES = 2**24
"""The most that one prediction's tensors may add up to on a CPU. Gaps in the heap multiply it."""
_SCORED_IMAGES = _BLOCK = 256
_FEW_SAMPLES = 128


@dataclass
class Scorer:
    copies: Copies
    samples: Callable[[Side, Numbers], StreamSamples]
    """It gives every copy's samples at some places along the tasks."""
    predict: Callable[[Tensor, Tensor], Tensor]
    """It maps inputs and their tasks to outputs [copy, sample, output]."""
    may_rule_out: bool
    is_built_in: bool
    """Whether the learner is one of ours, which need little memory for a few samples."""
    in_fixed_blocks: bool = False
    """Whether samples come task by task, and in the same blocks for every learner and device."""

    def by_task(
        self, side: Side, sizes: Numbers, most: int | None = None, kept: Predictions | None = None
    ) -> Tensor:
        """Return the mean score of each [copy, task], which isn't finite if an output wasn't.

        `sizes` are those of the tasks to score, and `most` limits the samples of each. Any `kept`
        receives the predictions.
        """
        counts = sizes if most is None else sizes.clip(max=most)
        ends, starts = counts.cumsum(), sizes.cumsum() - sizes
        at_once = self._samples_at_once(side, int(ends[-1]))
        cuts = set(range(0, ends[-1], _BLOCK if self.in_fixed_blocks else at_once))
        cuts.update(ends if self.in_fixed_blocks else ends[-1:])
        sums = self.copies.zeros(len(sizes)).double()
        for numbers in starmap(np.arange, pairwise(sorted(cuts))):
            tasks = ends.searchsorted(numbers, side="right")
            spread = (numbers - (ends - counts)[tasks]) * sizes[tasks] // counts[tasks]
            parts = (torch.split(p, at_once, 1) for p in self.samples(side, starts[tasks] + spread))
            scores = torch.cat(list(map(partial(self._scores, kept), *parts)), 1)
            sums.index_add_(1, uploaded(tasks, sums.device), scores)
        return sums / uploaded(counts, sums.device)

    def _scores(
        self, kept: Predictions | None, inputs: Tensor, targets: Tensor, tasks: Tensor
    ) -> Tensor:
        outputs = self.predict(inputs.contiguous(), tasks)
        if kept:
            kept.add(outputs, targets)
        largest = (outputs if self.may_rule_out else outputs.abs()).amax(2)
        scores = self.copies.criterion.score(outputs, targets).double()
        return scores.masked_fill_(~largest.isfinite(), torch.nan)

    def _samples_at_once(self, side: Side, samples: int) -> int:
        """Return how many samples of each stream one prediction gets, which bounds its memory."""
        one, _, task = self.samples(side, np.arange(1))
        widest = max(one[0].numel(), self.copies.outputs)
        is_flat = one.ndim == 3 or self.copies.layers.is_dense
        fitting = _SCORED_VALUES // widest if is_flat else _SCORED_IMAGES
        scale = devices.batch_scale(one.device)
        at_once = scale * fitting // len(one)
        if samples > _FEW_SAMPLES or not (self.is_built_in and self.copies.layers.is_dense):
            # A learner may hold far more for a sample, such as its distance to every stored one.
            with seeded_globals("memory"):
                needed = bytes_per_sample(lambda x: self.predict(x, task.expand(x.shape[:2])), one)
            at_once = min(at_once, scale * _SCORING_BYTES // needed)
        return max(1, at_once)

    def require_independent(self, title: str, side: Side, samples: int) -> None:
        """Refuse a learner whose prediction for one of the first `samples` depends on others."""
        places = np.arange(samples)[:: max(1, samples // PROBE_SAMPLES)][:PROBE_SAMPLES]
        if len(places) > 1:
            inputs, _, tasks = self.samples(side, places)
            require_independent(
                f"{title}: predict",
                lambda x: self.predict(x.transpose(0, 1).contiguous(), tasks).transpose(0, 1),
                inputs.transpose(0, 1),
            )
