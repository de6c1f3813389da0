"""Meta-Experience Replay: Riemer et al. (2019), Algorithm 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from oml_runner.kinds.learners.base import State
from oml_runner.kinds.learners.gradient import GradientLearner
from oml_runner.kinds.mistakes import Key
from oml_runner.kinds.section import Choices, Count, Fraction

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.online.copies import Copies
    from oml_runner.learning.online.schedules import Indices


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

    def with_replay(self, steps: Indices, rng: np.random.Generator) -> Indices:
        """Each step flattens [batch, SGD step, sample]. A batch ends on the current samples."""
        import numpy as np

        from oml_runner.learning.online.schedules import reservoir_draws

        count, samples = steps.shape
        earlier = reservoir_draws(steps, self.capacity, self.batches * self.replayed * samples, rng)
        current = np.repeat(steps[:, None], self.batches, axis=1)
        batches = np.concatenate([earlier.reshape(count, self.batches, -1), current], axis=2)
        return batches.reshape(count, -1)

    def learn(self, copies: Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        from oml_runner.learning.online.copies import in_turn

        within, across = (_reptile(copies, name) for name in ("within", "across"))
        layout = (self.batches, self.replayed + 1, -1)
        for step in in_turn(inputs, targets, merged=2):
            before_step = state.weights
            samples, labels = (p.reshape(len(p), *layout, *p.shape[2:]) for p in step)
            for batch in in_turn(samples, labels):
                before_batch = state.weights
                state.descend(*batch)
                within(before_batch, state.weights)
            across(before_step, state.weights)
        return state

    @property
    def is_factored(self) -> bool:
        return False

    @property
    def visits(self) -> int:
        return (1 + self.replayed) * self.batches

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        return {("online", "replayed"): self.replayed * run.evaluation.longest_stream}


def _reptile(copies: Copies, rate: str) -> Callable[[list[Tensor], list[Tensor]], None]:
    """A function that writes `start + rate * (end - start)` into `end`."""
    from oml_runner.learning.online.heads import per_copy

    if all(candidate[rate] == 1 for candidate in copies.candidates):
        return lambda start, end: None
    back = 1 - copies.setting(rate)

    def step(start: list[Tensor], end: list[Tensor]) -> None:
        for old, new in zip(start, end, strict=True):
            new.lerp_(old, per_copy(back, new))

    return step
