"""The upper bounds, which see the stream out of order."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from oml_runner.kinds.learners.gradient import EitherOptimizer
from oml_runner.kinds.mistakes import Key
from oml_runner.kinds.section import Count

if TYPE_CHECKING:
    from oml_runner.kinds.configs import RunConfig


class Oracle(EitherOptimizer):
    """Several shuffled passes over the stream: the paper's upper bound."""

    smoke_limits: ClassVar = {"passes": 2}

    kind: Literal["oracle"]
    passes: Count = 5
    """Passes over the stream."""

    @property
    def shuffled_passes(self) -> int:
        return self.passes

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        return {("online", "passes"): self.passes * run.evaluation.longest_stream}


class ApproxIid(EitherOptimizer):
    """One shuffled pass over the stream."""

    kind: Literal["approx_iid"]

    @property
    def shuffled_passes(self) -> int:
        return 1
