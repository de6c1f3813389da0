"""Averaged gradient episodic memory: Chaudhry et al. (2019)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.settings import Count
from oml_runner.datasets.problem import Numbers
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule, dot


class Agem(GradientLearner):
    """A-GEM: a gradient loses any part that would raise the loss on samples of finished tasks."""

    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["agem"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Samples that the memory holds. The finished tasks share it equally."""
    per_task: Count | None = None
    """The most that it holds of one task."""
    replayed: Count = 128
    """Samples drawn from it for each step."""

    def start_reservoir(self, rng: np.random.Generator, task_starts: Sequence[int]) -> nn.Reservoir:
        return nn.TaskMemory(rng, task_starts, self.per_task or self.capacity)

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        return reservoir.replay(steps, self.capacity, self.replayed)

    def gradients(self, state: nn.SgdOptimizer, batch: StepSamples) -> list[Tensor]:
        assert batch.slots is not None
        criterion, drawn = state.copies.criterion, min(self.replayed, self.capacity)
        new, old = slice(-drawn), slice(-drawn, None)
        held = batch.slots[:, old] != nn.NO_SLOT
        own = state.forward(batch.inputs[:, new]).of_mean_loss(criterion, batch.targets[:, new])
        past = state.forward(batch.inputs[:, old]).of_mean_loss(
            criterion, batch.targets[:, old], held
        )
        tiny = torch.finfo(state.copies.dtype).tiny
        conflict = dot(own, past).clamp(max=0) / dot(past, past).clamp(min=tiny)
        return [g.addcmul_(p, nn.per_copy(-conflict, p)) for g, p in zip(own, past, strict=True)]
