"""Look-ahead meta-learning: Gupta et al. (2020), to first order."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Count, NonNegative, Positive, Widened
from oml_runner.datasets.problem import Numbers
from oml_runner.learners.base import Shown, State
from oml_runner.learners.gradient import GradientLearner, StepSamples, dot


class LaMaml(GradientLearner):
    """La-MAML: OML's objective on each batch and a replay, with a learned rate for each weight."""

    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["la_maml"]
    lr_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e6)] = Field(
        default=[0.3, 0.1, 0.03]
    )
    """Starting values of the weights' rates to choose from."""
    rate_lr_candidates: Choices[NonNegative] = Field(default=[0.1, 0.3])
    """Rates at which those rates learn to choose from."""
    capacity: Count = 200
    """Samples that the reservoir holds."""
    replayed: Count = 10
    """Samples drawn from it for each update."""
    glances: Count = 1
    """Updates on each batch."""
    clip_norm: Positive = 2.0
    """The most that the norm of the weights' gradient may be, and that of the rates'."""

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        return reservoir.replay(steps, self.capacity, self.replayed, draws=self.glances)

    def start(self, copies: nn.Copies) -> State:
        state, lr = super().start(copies), copies.setting("lr")
        state.kept["rates"] = [torch.zeros_like(w) + nn.per_copy(lr, w) for w in state.weights]
        return state

    def step(self, state: nn.SgdOptimizer, batch: StepSamples) -> None:
        assert batch.slots is not None
        drawn = min(self.replayed, self.capacity)
        new = batch.targets.shape[1] - self.glances * drawn
        counted = batch.slots != nn.NO_SLOT
        counted[:, :new].fill_(True)
        for start in range(new, counted.shape[1], drawn):
            parts = batch.inputs, batch.targets, counted
            joined = (torch.cat([p[:, :new], p[:, start : start + drawn]], 1) for p in parts)
            self._glance(state, new, *joined)

    def _glance(
        self, state: nn.SgdOptimizer, new: int, inputs: Tensor, targets: Tensor, counted: Tensor
    ) -> None:
        """Step through the first `new` samples, and descend the mean loss on all after each."""
        layers, rates, ahead = state.copies.layers, state.kept["rates"], state.weights
        path, of_weights, of_rates = ([torch.zeros_like(w) for w in ahead] for _ in range(3))
        for sample in range(new):
            one = inputs[:, sample, None], targets[:, sample, None]
            torch._foreach_add_(path, layers.gradients(ahead, *one))
            ahead = list(torch._foreach_addcmul(state.weights, rates, path, value=-1))
            gradients = layers.gradients(ahead, inputs, targets, counted)
            torch._foreach_add_(of_weights, gradients, alpha=1 / new)
            torch._foreach_addcmul_(of_rates, gradients, path, value=-1 / new)
        rate_lr = state.copies.setting("rate_lr")
        terms = state.weights, rates, self._clipped(of_weights), self._clipped(of_rates)
        for weight, rate, of_weight, of_rate in zip(*terms, strict=True):
            rate.addcmul_(of_rate, nn.per_copy(rate_lr, rate), value=-1)
            weight.addcmul_(of_weight, rate.relu(), value=-1)

    def samples_stepped_on(self, shown: Shown) -> int:
        """Each new sample takes a step, after which the whole batch and its replay are scored."""
        new = self.glances * shown.samples
        return new + (new + shown.replayed) * shown.samples // shown.steps

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        scale = (self.clip_norm * dot(gradients, gradients).rsqrt()).clamp(max=1)
        return [gradient.mul_(nn.per_copy(scale, gradient)) for gradient in gradients]
