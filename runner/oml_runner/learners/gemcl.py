"""GeMCL: Banayeeanzade et al. (2021)."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.statistics import StatisticsLearner, add_and_centre, weighted_centre

_VALUES_AT_ONCE = 2**21


class Gemcl(StatisticsLearner):
    """GeMCL: a normal distribution for each class and feature, with a prior on its precision."""

    revision: ClassVar = 2
    needs_classes: ClassVar = True

    kind: Literal["gemcl"]
    alpha_candidates: Annotated[Choices[Positive], Widened(0.1, 1e4)] = Field(
        default=[100.0, 10.0, 1.0]
    )
    """The prior's shape, a₀: half the samples that it counts for."""
    beta_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e24)] = Field(
        default=[1000.0, 100.0, 10.0, 1.0, 0.1, 0.01, 0.001]
    )
    """The prior's rate, b₀. It expects a variance of about b₀ / a₀."""
    predictive: Literal["gaussian", "student"] = "gaussian"
    """The exact Student-t, or a Gaussian in its place, which is far faster."""

    def build_prior(self, features: int, outputs: int) -> torch.nn.Module:
        """Build a factor on a₀ and on b₀ for each feature."""

        return torch.nn.ParameterDict(
            {name: torch.zeros(features) for name in ("log_alpha", "log_beta")}
        )

    def shapes(self, features: int, outputs: int) -> list[tuple[int, ...]]:
        return [(outputs, 1), (outputs, features), (outputs, features)]

    def add(self, copies: nn.Copies, sums: list[Tensor], rows: Tensor, targets: Tensor) -> None:
        counts, totals, squares = sums
        centred = add_and_centre(counts, totals, rows, targets)
        squares.scatter_add_(1, targets[..., None].expand_as(rows), centred.square())

    def solve(self, copies: nn.Copies, sums: list[Tensor], **settings: float) -> list[Tensor]:
        """Return the terms of each feature's log density.

        With d = (f - mean)² / width it is `constant - d`, or `constant - power * log(1 + d)` for
        the Student-t.
        """
        counts, totals, squares = sums
        n = counts.clamp(min=1)
        mean = totals / n
        a, b = (settings[k] * copies.of_prior(f"log_{k}").double().exp() for k in ("alpha", "beta"))
        a, b = a + n / 2, b + squares / 2
        if self.predictive == "gaussian":
            width = 2 * b / (a - 1 / 2)
            constant = -(math.pi * width).log() / 2
        else:
            width = 2 * b * (n + 1) / n
            constant = (a + 1 / 2).lgamma() - a.lgamma() - (math.pi * width).log() / 2
        total = constant.sum(2)[:, None].masked_fill(counts.mT == 0, -math.inf)
        precision = width.reciprocal()
        # The narrowest distributions suffer most from rounding, so they weigh most.
        centre = weighted_centre(mean, counts * precision)
        mean = mean - centre
        if self.predictive == "student":
            return [centre, total, precision, mean, a + 1 / 2]
        weighted = mean * precision
        return [centre, total - (mean * weighted).sum(2)[:, None], precision, weighted]

    def read_out(self, copies: nn.Copies, solution: list[Tensor], rows: Tensor) -> Tensor:
        centre, constant, precision, *terms = solution
        rows = rows - centre
        if self.predictive == "gaussian":
            linear = constant.baddbmm(rows, terms[0].mT, alpha=2)
            return linear.baddbmm(rows.square(), precision.mT, alpha=-1)
        mean, power = terms
        parts, values = [], nn.devices.batch_scale(rows.device) * _VALUES_AT_ONCE
        for part in torch.split(rows, max(1, values // mean.numel()), 1):
            scaled = (part[:, :, None] - mean[:, None]).square() * precision[:, None]
            parts.append((power[:, None] * scaled.log1p()).sum(3))
        return constant - torch.cat(parts, 1)
