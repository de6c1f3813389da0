"""Streaming linear discriminant analysis: Hayes & Kanan (2020)."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor
from oml_runner.core.settings import Choices, Fraction, Widened
from oml_runner.learners.statistics import (
    StatisticsLearner,
    add_and_centre,
    solve_positive,
    weighted_centre,
)


class Lda(StatisticsLearner):
    """Streaming LDA: class means, and one covariance that all classes share."""

    revision: ClassVar = 2
    needs_classes: ClassVar = True

    kind: Literal["lda"]
    shrinkage_candidates: Annotated[Choices[Fraction], Widened(1e-12, 1.0)] = Field(
        default=[1e-4, 0.01, 0.1, 0.3, 0.6, 0.9, 1.0]
    )
    """How far the covariance moves towards the identity times its mean variance."""

    def shapes(self, features: int, outputs: int) -> list[tuple[int, ...]]:
        return [(outputs, 1), (outputs, features), (features, features)]

    def add(self, copies: nn.Copies, sums: list[Tensor], rows: Tensor, targets: Tensor) -> None:
        counts, totals, scatter = sums
        centred = add_and_centre(counts, totals, rows, targets)
        scatter.baddbmm_(centred.mT, centred)

    def solve(self, copies: nn.Copies, sums: list[Tensor], **settings: float) -> list[Tensor]:
        counts, totals, scatter = sums
        means, shrinkage = totals / counts.clamp(min=1), settings["shrinkage"]
        centre = weighted_centre(means, counts)
        means = means - centre
        covariance = scatter / counts.sum(1, keepdim=True)
        variance = covariance.diagonal(dim1=1, dim2=2).mean(1, keepdim=True)
        # With one sample a class there is no variance, and the nearest mean wins.
        variance = variance.where(variance > 0, 1)
        weights = solve_positive((1 - shrinkage) * covariance, means.mT, shrinkage * variance)
        bias = -(means.mT * weights).sum(1, keepdim=True) / 2
        return [centre, weights, bias.masked_fill(counts.mT == 0, -float("inf"))]

    def read_out(self, copies: nn.Copies, solution: list[Tensor], rows: Tensor) -> Tensor:
        centre, weights, bias = solution
        return bias.baddbmm(rows - centre, weights)
