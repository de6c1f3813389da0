"""Streaming linear discriminant analysis: Hayes & Kanan (2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner.kinds.learners.statistics import StatisticsLearner, add_by_class, solve_positive
from oml_runner.kinds.mistakes import Key
from oml_runner.kinds.section import Choices, Fraction, Widened

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.online.copies import Copies


class Lda(StatisticsLearner):
    """Streaming LDA: class means, and one covariance that all classes share."""

    needs_classes: ClassVar = True

    kind: Literal["lda"]
    shrinkage_candidates: Annotated[Choices[Fraction], Widened(1e-12, 1.0)] = Field(
        default=[1e-4, 0.01, 0.1, 0.3, 0.6, 0.9, 1.0]
    )
    """How far the covariance moves towards the identity times its mean variance."""

    def shapes(self, features: int, outputs: int) -> list[tuple[int, ...]]:
        return [(outputs, 1), (outputs, features), (features, features)]

    def add(self, copies: Copies, sums: list[Tensor], rows: Tensor, targets: Tensor) -> None:
        counts, by_class, gram = sums
        add_by_class(counts, rows.new_ones(*targets.shape, 1), targets)
        add_by_class(by_class, rows, targets)
        gram.baddbmm_(rows.mT, rows)

    def solve(self, copies: Copies, sums: list[Tensor], **settings: float) -> list[Tensor]:
        counts, by_class, gram = sums
        means, shrinkage = by_class / counts.clamp(min=1), settings["shrinkage"]
        samples = counts.sum(1, keepdim=True)
        covariance = (gram - means.mT @ by_class) / samples
        variance, square = (m.diagonal(dim1=1, dim2=2).mean(1, True) for m in (covariance, gram))
        # With one sample a class there is no variance but rounding error. The nearest mean wins.
        variance = variance.where(variance > 1e-12 * square / samples[:, 0], 1)
        weights = solve_positive((1 - shrinkage) * covariance, means.mT, shrinkage * variance)
        bias = -(means.mT * weights).sum(1, keepdim=True) / 2
        return [weights, bias.masked_fill(counts.mT == 0, -float("inf"))]

    def read_out(self, copies: Copies, solution: list[Tensor], rows: Tensor) -> Tensor:
        weights, bias = solution
        return rows @ weights + bias

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        return {("online", "kind"): run.features**2}
