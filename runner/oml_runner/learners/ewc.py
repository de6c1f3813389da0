"""Elastic weight consolidation: Kirkpatrick et al. (2017).

Each task adds `strength / 2 * F * (w - w_task)²` to the loss, where `F` is its empirical Fisher.
These penalties sum to one quadratic, whose gradient is `curvature * w - pull`.
Online EWC (Schwarz et al. 2018) centres all of it on the latest weights, and lets it decay.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Added, Choices, ClassesOnly, Fraction, Positive, Widened
from oml_runner.learners.base import Pair, State
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule


class Ewc(GradientLearner):
    """Elastic weight consolidation, with a diagonal Fisher penalty added at each task's end."""

    kind: Literal["ewc"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    strength_candidates: Annotated[Choices[Positive], Widened(1e-4, 1e8)] = Field(
        default=[0.1, 1.0, 10.0, 100.0]
    )
    """Weights of the penalty (λ) to choose from."""
    decay: Annotated[Fraction | None, Added(None)] = None
    """It makes this online EWC: at a task's end the penalty moves to the latest weights, and is
    multiplied by this."""
    fisher: Annotated[
        Literal["empirical", "weighted", "predicted"], Added("empirical"), ClassesOnly
    ] = "empirical"
    """Which squared gradients are averaged: the labels', those times the labels' probabilities,
    or the predicted classes'."""

    def start(self, copies: nn.Copies) -> State:
        state = super().start(copies)
        state.kept = {name: _zeros(state.weights) for name in ("curvature", "pull")}
        return state

    def gradients(self, state: nn.SgdOptimizer, batch: StepSamples) -> list[Tensor]:
        usual = super().gradients(state, batch)
        terms = zip(usual, state.weights, *state.kept.values(), strict=True)
        return [g.addcmul_(curvature, w).sub_(pull) for g, w, curvature, pull in terms]

    def end_task(self, copies: nn.Copies, state: State, samples: Iterable[Pair]) -> State:
        squares, count = _zeros(state.weights), 0
        at_outputs = partial(self._for_fisher, copies.criterion)
        for inputs, targets in samples:
            torch._foreach_add_(squares, state.squared_gradients(inputs, targets, at_outputs))
            count += targets.shape[1]
        scale = copies.setting("strength") / count
        terms = zip(squares, state.weights, *state.kept.values(), strict=True)
        for fisher, weight, curvature, pull in terms:
            fisher *= nn.per_copy(scale, fisher)
            curvature += fisher
            if self.decay is None:
                pull.addcmul_(fisher, weight)
            else:
                pull.copy_(curvature.mul_(self.decay) * weight)
        return state

    def for_smoke_test(self) -> Self:
        # After so few steps the Fisher information is large, and a strong penalty would diverge.
        brief = super().for_smoke_test()
        return brief.model_copy(
            update={"strength_candidates": [min(*brief.strength_candidates, 1.0)]}
        )

    def _for_fisher(self, criterion: nn.Criterion, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the gradient at each sample's outputs, whose square the Fisher averages."""
        if self.fisher == "predicted":
            targets = outputs.where(criterion.relevant(outputs, targets), -torch.inf).argmax(2)
        gradient = criterion.gradient(outputs, targets)
        if self.fisher == "weighted":
            gradient *= (-criterion.losses(outputs, targets) / 2).exp()[..., None]
        return gradient


def _zeros(weights: list[Tensor]) -> list[Tensor]:
    return list(map(torch.zeros_like, weights))
