"""Experience replay with an asymmetric cross-entropy: Caccia et al. (2022)."""

from __future__ import annotations

from typing import ClassVar, Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Count
from oml_runner.datasets.problem import Numbers
from oml_runner.learners.base import State
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule, mean_over_held


class ErAce(GradientLearner):
    """ER-ACE: new samples compete among their batch's classes, and replayed ones among all seen."""

    needs_classes: ClassVar = True
    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["er_ace"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Samples that the reservoir holds."""
    replayed: Count = 10
    """Samples drawn from it for each step."""

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        return reservoir.replay(steps, self.capacity, self.replayed)

    def start(self, copies: nn.Copies) -> State:
        state = super().start(copies)
        state.kept["seen"] = [copies.zeros(copies.outputs).bool()]
        return state

    def loss(self, state: nn.SgdOptimizer, batch: StepSamples, outputs: Tensor) -> Tensor:
        assert batch.slots is not None
        drawn, (seen,) = min(self.replayed, self.capacity), state.kept["seen"]
        new, old = slice(-drawn), slice(-drawn, None)
        present = torch.zeros_like(seen).scatter_(1, batch.targets[:, new], True)
        seen |= present

        def among(classes: Tensor, part: slice) -> Tensor:
            masked = outputs[:, part].where(classes[:, None], -torch.inf)
            return state.copies.criterion.losses(masked, batch.targets[:, part])

        return among(present, new).mean(1) + mean_over_held(among(seen, old), batch.slots[:, old])
