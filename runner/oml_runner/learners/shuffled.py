"""The upper bounds, which see the stream out of order."""

from __future__ import annotations

from typing import ClassVar, Literal

from oml_runner.core.settings import Count
from oml_runner.learners.gradient import GradientLearner, UpdateRule


class Oracle(GradientLearner):
    """Several shuffled passes over the stream: the paper's upper bound."""

    smoke_limits: ClassVar = {"passes": 2}

    kind: Literal["oracle"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    passes: Count = 5
    """Passes over the stream."""

    @property
    def shuffled_passes(self) -> int:
        return self.passes


class ApproxIid(GradientLearner):
    """One shuffled pass over the stream."""

    kind: Literal["approx_iid"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""

    @property
    def shuffled_passes(self) -> int:
        return 1


class Joint(GradientLearner):
    """All tasks so far at once, for the stream's epochs: the field's name for `approx_iid`."""

    kind: Literal["joint"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""

    @property
    def shuffled_passes(self) -> int:
        return 1
