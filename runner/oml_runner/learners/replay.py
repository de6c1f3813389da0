"""Experience replay from a reservoir."""

from __future__ import annotations

from typing import ClassVar, Literal

from oml_runner import nn
from oml_runner.core.lazy import np
from oml_runner.core.settings import Count
from oml_runner.datasets.problem import Numbers
from oml_runner.learners.gradient import GradientLearner, UpdateRule


class Replay(GradientLearner):
    """ER-Reservoir: each step adds samples from a reservoir of the stream so far."""

    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["replay"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Samples that the reservoir holds."""
    replayed: Count = 10
    """Samples drawn from it for each step."""

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        return nn.Replayed(np.hstack([steps, reservoir.draws(steps, self.capacity, self.replayed)]))
