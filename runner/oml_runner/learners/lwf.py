"""Learning without forgetting: Li & Hoiem (2016)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.base import Pair, State
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule


class Lwf(GradientLearner):
    """LwF: on new samples, the old classes keep the odds that they had when the last task ended."""

    needs_classes: ClassVar = True

    kind: Literal["lwf"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    strength_candidates: Annotated[Choices[Positive], Widened(1e-4, 1e8)] = Field(
        default=[0.3, 1.0, 3.0]
    )
    """Weights of the distillation loss (λ) to choose from."""
    temperature: Positive = 2.0
    """What the logits are divided by in that loss."""
    as_replay: bool = False
    """Where tasks share one softmax, that loss counts once for each finished task, and also
    pushes the other outputs down."""

    def start(self, copies: nn.Copies) -> State:
        state = super().start(copies)
        state.kept["teacher"] = copies.layers.snapshot(state.weights)
        state.kept["old"] = [copies.zeros(copies.outputs).bool()]
        state.kept["finished"] = [copies.zeros()]
        return state

    def loss(self, state: nn.SgdOptimizer, batch: StepSamples, outputs: Tensor) -> Tensor:
        copies, old = state.copies, state.kept["old"][0][:, None]
        strength, size, rivals = copies.setting("strength"), copies.outputs, old
        if isinstance(copies.criterion, nn.WithinTask):
            size = copies.criterion.classes_per_task
        elif self.as_replay:
            strength, rivals = strength * state.kept["finished"][0], torch.ones_like(old)

        def log_odds(logits: Tensor, among: Tensor) -> Tensor:
            """Return the softened log-probabilities within each group of `size` outputs."""
            softened = (logits / self.temperature).where(among, torch.finfo(logits.dtype).min)
            return softened.unfold(2, size, size).log_softmax(3)

        earlier = copies.layers.recall(state.kept["teacher"], batch.inputs)
        terms = -log_odds(earlier, old).exp() * log_odds(outputs, rivals)
        distilled = terms.where(old.unfold(2, size, size), 0).sum((2, 3)).mean(1)
        return super().loss(state, batch, outputs) + strength * distilled

    def end_task(self, copies: nn.Copies, state: State, samples: Iterable[Pair]) -> State:
        nn.copy_into(state.kept["teacher"], copies.layers.snapshot(state.weights))
        for _, targets in samples:
            state.kept["old"][0].scatter_(1, targets, True)
        state.kept["finished"][0] += 1
        return state
