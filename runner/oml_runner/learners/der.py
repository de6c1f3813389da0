"""Dark Experience Replay: Buzzega et al. (2020)."""

from __future__ import annotations

from typing import ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Count, NonNegative
from oml_runner.datasets.problem import Numbers
from oml_runner.learners.base import State
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule, mean_over_held


class Der(GradientLearner):
    """DER++: a reservoir replays both the logits that samples had on arrival, and their labels."""

    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["der"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Samples that the reservoir holds."""
    replayed: Count = 10
    """Samples in each of a step's two draws from it."""
    alpha_candidates: Choices[NonNegative] = Field(default=[0.2, 1.0])
    """Weights of the squared error on the first draw's stored logits."""
    beta_candidates: Choices[NonNegative] = Field(default=[0.5, 1.0])
    """Weights of the loss on the second draw's labels. 0 gives DER itself."""

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        return reservoir.replay(steps, self.capacity, self.replayed, draws=2)

    def start(self, copies: nn.Copies) -> State:
        state = super().start(copies)
        # The last row takes the logits of the samples that aren't kept.
        state.kept["logits"] = [copies.zeros(self.capacity + 1, copies.outputs)]
        return state

    def loss(self, state: nn.SgdOptimizer, batch: StepSamples, outputs: Tensor) -> Tensor:
        assert batch.slots is not None
        copies, slots, (stored,) = state.copies, batch.slots, state.kept["logits"]
        drawn = min(self.replayed, self.capacity)
        new, dark, labelled = slice(-2 * drawn), slice(-2 * drawn, -drawn), slice(-drawn, None)
        each_copy = torch.arange(len(slots), device=slots.device)[:, None]

        losses = copies.criterion.losses(outputs, batch.targets)
        relevant = copies.criterion.relevant(outputs[:, dark], batch.targets[:, dark])
        errors = (outputs[:, dark] - stored[each_copy, slots[:, dark]]).square()
        errors = errors.where(relevant, 0).sum(2) / relevant.sum(2)
        stored[each_copy, slots[:, new]] = outputs[:, new].detach()
        return (
            losses[:, new].mean(1)
            + copies.setting("alpha") * mean_over_held(errors, slots[:, dark])
            + copies.setting("beta") * mean_over_held(losses[:, labelled], slots[:, labelled])
        )
