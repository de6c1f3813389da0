"""The learners that take gradient steps on the head, and on any layers that aren't frozen."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.base import Learner, State

UpdateRule = Literal["sgd", "adam"]


class StepSamples(NamedTuple):
    """One step's samples. Each part is [copy, sample, ...], and any replayed ones come last."""

    inputs: Tensor
    targets: Tensor
    slots: Tensor | None = None
    """Those of `Reservoir.replay`, for a learner that asks it."""


def mean_over_held(values: Tensor, slots: Tensor) -> Tensor:
    """Average `values` [copy, sample] over the draws that found a sample, or else return 0."""
    held = slots != nn.NO_SLOT
    return values.where(held, 0).sum(1) / held.sum(1).clamp(min=1)


def dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return each copy's inner product of two gradients, over all the weights."""
    products = (a * b for a, b in zip(first, second, strict=True))
    return torch.stack([p[..., None].sum(list(range(1, p.ndim + 1))) for p in products]).sum(0)


class GradientLearner(Learner):
    """It takes a step on each batch. Its state is an optimiser, which holds the weights.

    A subclass says only what is its own: its `loss`, what it does in `end_task`, and what it adds
    to a batch in `with_replay`. A few change the `gradients`, or the whole `step`. Whatever else
    it remembers lies in `state.kept`, as tensors that keep their shapes.
    """

    may_rule_out: ClassVar = False
    differentiable: ClassVar = False

    lr_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e6)] = Field(
        default=[0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 3e-4, 1e-4, 3e-5, 1e-5]
    )
    """Rates to choose from."""

    def loss(self, state: nn.SgdOptimizer, batch: StepSamples, outputs: Tensor) -> Tensor:
        """Return each copy's loss, given its `outputs` [copy, sample, output] on the batch."""
        return state.copies.criterion.losses(outputs, batch.targets).mean(1)

    def gradients(self, state: nn.SgdOptimizer, batch: StepSamples) -> list[Tensor]:
        """Return each weight's gradient. An override adds a penalty's, or projects them."""
        forward = state.forward(batch.inputs)
        return forward.gradients(self._at_outputs(state, batch, forward.outputs))

    def step(self, state: nn.SgdOptimizer, batch: StepSamples) -> None:
        """Change the weights on one batch."""
        if self._overrides("gradients"):
            state.apply(self.gradients(state, batch))
        else:
            forward = state.forward(batch.inputs)
            state.backward(forward, self._at_outputs(state, batch, forward.outputs))

    def _at_outputs(self, state: nn.SgdOptimizer, batch: StepSamples, outputs: Tensor) -> Tensor:
        if not self._overrides("loss"):
            return state.copies.criterion.gradient(outputs, batch.targets) / batch.targets.shape[1]
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            return torch.autograd.grad(self.loss(state, batch, leaf).sum(), leaf)[0]

    def _overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(GradientLearner, hook)

    @property
    def steps(self) -> nn.Steps:
        """How much of a step is its own, which decides the paths that it can take."""
        if self._overrides("step") or self._overrides("gradients"):
            return "own update"
        return "own loss" if self._overrides("loss") else "usual"

    @property
    def adapts_encoder(self) -> bool:
        return True

    @property
    def update_rule(self) -> UpdateRule:
        """It is SGD, unless the learner has the key `optimizer`."""
        return getattr(self, "optimizer", "sgd")

    def start(self, copies: nn.Copies) -> State:
        return nn.start_optimizer(self.update_rule, copies, self.steps)

    def learn(
        self,
        copies: nn.Copies,
        state: State,
        inputs: Tensor,
        targets: Tensor,
        slots: Tensor | None = None,
    ) -> State:
        parts = [part.flatten(1, 2) for part in (inputs, targets, slots) if part is not None]
        if self.steps == "usual":
            state.descend(*parts[:2])
        else:
            state.look_at(parts[0])
            for batch in zip(*(part.unbind(1) for part in parts), strict=True):
                self.step(state, StepSamples(*batch))
        return state

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        outputs: Tensor = state.predict(inputs)
        return outputs

    def save(self, state: State) -> object:
        return state.tensors()

    def restore(self, copies: nn.Copies, state: State, saved: Any) -> State:
        state.load(saved)
        return state

    def parameter_count(self, copies: nn.Copies, state: State) -> int:
        return sum(weight.numel() for weight in state.weights) // copies.count

    def state_bytes(self, copies: nn.Copies, state: State) -> int:
        """Leave out the counters that all copies share."""
        own = nn.costs.bytes_in([tensor for tensor in state.tensors() if tensor.ndim])
        return own // copies.count + nn.costs.bytes_in(copies.prior)

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        if not budget.layers.takes_copies:
            return 1
        is_fused = self.update_rule == "sgd" and self.steps in ("usual", "own loss")
        return budget.copies_of(budget.weights, factored=is_fused and budget.layers.is_dense)


class Sgd(GradientLearner):
    """One pass of SGD in the stream's order, with any factors that OML has learned for its rate."""

    differentiable: ClassVar = True

    kind: Literal["sgd"]

    def start(self, copies: nn.Copies) -> State:
        if isinstance(copies.prior, nn.LearnedRates):
            return copies.prior.start_sgd(copies)
        return super().start(copies)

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
