"""Synaptic intelligence: Zenke et al. (2017)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import torch
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.base import Pair, State
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule


class Si(GradientLearner):
    """Synaptic intelligence: a weight is held in place by how much its moves lowered the loss."""

    kind: Literal["si"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    strength_candidates: Annotated[Choices[Positive], Widened(1e-4, 1e8)] = Field(
        default=[0.01, 0.1, 1.0]
    )
    """Weights of the penalty (c) to choose from."""
    damping: Positive = 0.1
    """What is added to a weight's squared move over a task (ξ), before dividing by it."""

    def start(self, copies: nn.Copies) -> State:
        state = super().start(copies)
        state.kept["anchor"] = [weight.clone() for weight in state.weights]
        for name in ("curvature", "credit"):
            state.kept[name] = [torch.zeros_like(weight) for weight in state.weights]
        return state

    def step(self, state: nn.SgdOptimizer, batch: StepSamples) -> None:
        kept, gradients = state.kept, self.gradients(state, batch)
        before = torch._foreach_sub(state.weights, kept["anchor"])
        state.apply(list(torch._foreach_addcmul(gradients, kept["curvature"], before)))
        moves = torch._foreach_sub(state.weights, kept["anchor"])
        torch._foreach_sub_(moves, before)
        torch._foreach_addcmul_(kept["credit"], gradients, moves, value=-1)

    def end_task(self, copies: nn.Copies, state: State, samples: Iterable[Pair]) -> State:
        scale, terms = 2 * copies.setting("strength"), (state.weights, *state.kept.values())
        for weight, anchor, curvature, credit in zip(*terms, strict=True):
            importance = credit / ((weight - anchor).square() + self.damping)
            curvature.addcmul_(importance, nn.per_copy(scale, weight))
            anchor.copy_(weight)
            credit.zero_()
        return state
