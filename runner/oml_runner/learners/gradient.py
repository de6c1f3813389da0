"""The learners that take gradient steps on the head, and on any layers that aren't frozen."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.base import Learner, State

UpdateRule = Literal["sgd", "adam"]


class GradientLearner(Learner):
    """It takes a step on each batch. Its state is an optimiser, which holds the weights.

    A subclass says only what is its own: the `gradients` of its loss, what it does in `end_task`,
    and what it adds to a batch in `with_replay`. On the usual loss, the steps take fused paths.
    """

    may_rule_out: ClassVar = False
    differentiable: ClassVar = False

    lr_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e6)] = Field(
        default=[0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 3e-4, 1e-4, 3e-5, 1e-5]
    )
    """Rates to choose from."""

    def gradients(self, state: nn.SgdOptimizer, inputs: Tensor, targets: Tensor) -> list[Tensor]:
        """Return each copy's gradient of the loss on one batch."""
        return state.copies.layers.gradients(state.weights, inputs, targets)

    @property
    def adapts_encoder(self) -> bool:
        return True

    @property
    def update_rule(self) -> UpdateRule:
        """It is SGD, unless the learner has the key `optimizer`."""
        return getattr(self, "optimizer", "sgd")

    @property
    def has_usual_loss(self) -> bool:
        return type(self).gradients is GradientLearner.gradients

    @property
    def is_factored(self) -> bool:
        """Whether dense layers take the fast path that rewrites their weights only now and then."""
        return self.has_usual_loss and self.update_rule == "sgd"

    def start(self, copies: nn.Copies) -> State:
        return nn.start_optimizer(self.update_rule, copies, fused=self.has_usual_loss)

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        if self.has_usual_loss:
            state.descend(inputs.flatten(1, 2), targets.flatten(1, 2))
        else:
            for batch in nn.in_turn(inputs, targets, merged=2):
                state.apply(self.gradients(state, *batch))
        return state

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        return copies.layers.predict(state.weights, inputs)

    def save(self, state: State) -> object:
        return state.tensors()

    def restore(self, copies: nn.Copies, state: State, saved: Any) -> State:
        state.load(saved)
        return state

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        if not budget.layers.takes_copies:
            return 1
        return budget.copies_of(
            budget.weights, factored=self.is_factored and budget.layers.is_dense
        )


class Sgd(GradientLearner):
    """One pass of SGD in the stream's order."""

    differentiable: ClassVar = True

    kind: Literal["sgd"]

    def predict_after(
        self, copies: nn.Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        steps, weights = (inputs.flatten(1, 2), targets.flatten(1, 2)), copies.starting_weights()
        return copies.layers.predict_after(weights, *steps, queries, copies.setting("lr"))


class Adam(GradientLearner):
    """One pass of Adam in the stream's order."""

    kind: Literal["adam"]

    @property
    def update_rule(self) -> UpdateRule:
        return "adam"
