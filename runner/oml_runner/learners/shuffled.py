"""The upper bounds, which see the stream out of order."""

from __future__ import annotations

from typing import ClassVar, Literal

from oml_runner.core.settings import Count
from oml_runner.learners.gradient import EitherOptimizer


class Oracle(EitherOptimizer):
    """Several shuffled passes over the stream: the paper's upper bound."""

    smoke_limits: ClassVar = {"passes": 2}

    kind: Literal["oracle"]
    passes: Count = 5
    """Passes over the stream."""

    @property
    def shuffled_passes(self) -> int:
        return self.passes


class ApproxIid(EitherOptimizer):
    """One shuffled pass over the stream."""

    kind: Literal["approx_iid"]

    @property
    def shuffled_passes(self) -> int:
        return 1
