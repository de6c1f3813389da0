"""Elastic weight consolidation: Kirkpatrick et al. (2017).

Each task adds `strength / 2 * F * (w - w_task)²` to the loss, where `F` is its empirical Fisher.
These penalties sum to one quadratic, whose gradient is `curvature * w - pull`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Positive, Widened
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
        for inputs, targets in samples:
            part = copies.layers.squared_gradients(state.weights, inputs, targets)
            torch._foreach_add_(squares, part)
            count += targets.shape[1]
        scale = copies.setting("strength") / count
        terms = zip(squares, state.weights, *state.kept.values(), strict=True)
        for fisher, weight, curvature, pull in terms:
            fisher *= nn.per_copy(scale, fisher)
            curvature += fisher
            pull.addcmul_(fisher, weight)
        return state


def _zeros(weights: list[Tensor]) -> list[Tensor]:
    return [weight.new_zeros(weight.shape) for weight in weights]
