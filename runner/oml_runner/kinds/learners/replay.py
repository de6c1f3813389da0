"""Experience replay from a reservoir."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from oml_runner.kinds.learners.gradient import EitherOptimizer
from oml_runner.kinds.mistakes import Key
from oml_runner.kinds.section import Count

if TYPE_CHECKING:
    import numpy as np

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.online.schedules import Indices


class Replay(EitherOptimizer):
    """ER-Reservoir: each step adds samples from a reservoir of the stream so far."""

    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["replay"]
    capacity: Count = 200
    """Samples that the reservoir holds."""
    replayed: Count = 10
    """Samples drawn from it for each step."""

    def with_replay(self, steps: Indices, rng: np.random.Generator) -> Indices:
        import numpy as np

        from oml_runner.learning.online.schedules import reservoir_draws

        return np.hstack([steps, reservoir_draws(steps, self.capacity, self.replayed, rng)])

    @property
    def visits(self) -> int:
        return 1 + self.replayed

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        return {("online", "replayed"): self.replayed * run.evaluation.longest_stream}
