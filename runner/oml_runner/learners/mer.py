"""Meta-Experience Replay: Riemer et al. (2019), Algorithm 1."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np
from oml_runner.core.settings import Choices, Count, Fraction
from oml_runner.datasets.problem import Numbers
from oml_runner.learners.base import State
from oml_runner.learners.gradient import GradientLearner


class Mer(GradientLearner):
    """Meta-Experience Replay: reservoir replay with Reptile steps within and across batches."""

    smoke_limits: ClassVar = {"replayed": 2, "batches": 2}

    kind: Literal["mer"]
    capacity: Count = 200
    """Samples that the reservoir holds."""
    batches: Count = 1
    """Batches for each step of the stream."""
    replayed: Count = 10
    """SGD steps on replayed samples in each batch, before the one on the current sample."""
    within_candidates: Choices[Fraction] = Field(default=[0.3, 1.0])
    """Reptile rates within a batch to choose from."""
    across_candidates: Choices[Fraction] = Field(default=[1.0])
    """Reptile rates across batches to choose from."""

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        """Lay each step out as [batch, SGD step, sample]. A batch ends on the current samples."""

        count, samples = steps.shape
        earlier = reservoir.draws(steps, self.capacity, self.batches * self.replayed * samples)
        current = np.repeat(steps[:, None], self.batches, axis=1)
        batches = np.concatenate([earlier.reshape(count, self.batches, -1), current], axis=2)
        return nn.Replayed(batches.reshape(count, -1))

    def learn(
        self,
        copies: nn.Copies,
        state: State,
        inputs: Tensor,
        targets: Tensor,
        slots: Tensor | None = None,
    ) -> State:

        within, across = (_reptile(copies, name) for name in ("within", "across"))
        layout = len(inputs), -1, self.batches, self.replayed + 1
        shape = *layout, inputs.shape[3] // (self.batches * (self.replayed + 1))
        inputs, targets = (part.reshape(shape + part.shape[4:]) for part in (inputs, targets))
        for step in nn.in_turn(inputs, targets):
            before_step = state.weights
            for batch in nn.in_turn(*step):
                before_batch = state.weights
                state.descend(*batch)
                within(before_batch, state.weights)
            across(before_step, state.weights)
        return state

    @property
    def steps(self) -> nn.Steps:
        return "own loop"


def _reptile(copies: nn.Copies, rate: str) -> Callable[[list[Tensor], list[Tensor]], None]:
    """Return a function that writes `start + rate * (end - start)` into `end`."""

    if all(candidate[rate] == 1 for candidate in copies.candidates):
        return lambda start, end: None
    back = 1 - copies.setting(rate)
    shaped = functools.cache(lambda dimensions: back.view(-1, *[1] * (dimensions - 1)))

    def step(start: list[Tensor], end: list[Tensor]) -> None:
        for old, new in zip(start, end, strict=True):
            new.lerp_(old, shaped(new.ndim))

    return step
