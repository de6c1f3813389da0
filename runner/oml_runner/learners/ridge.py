"""Ridge regression, as in ACIL, RanPAC, R2D2 and ALPaCA."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Choices, Natural, Positive, Widened
from oml_runner.learners.statistics import StatisticsLearner, between_means, solve_positive
from oml_runner.scenarios.base import Scenario
from oml_runner.scenarios.incremental import TaskIncremental


class Ridge(StatisticsLearner):
    """Ridge regression on all samples so far, to one-hot or real targets."""

    revision: ClassVar = 2

    kind: Literal["ridge"]
    penalty_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e24)] = Field(
        default=[1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5]
    )
    """Weights of the penalty (λ) to choose from."""
    random_features: Natural = 0
    """First map the features to so many random ReLU units, as RanPAC does. 0 leaves them."""
    prior: Literal["scalar", "full"] = "scalar"
    """What pretraining through it learns: a factor on λ (R2D2), or also the weights' mean and
    precision (ALPaCA)."""

    def _width(self, features: int) -> int:
        return self.random_features or features

    def build_prior(self, features: int, outputs: int) -> torch.nn.Module:
        prior, width = torch.nn.Module(), self._width(features)
        prior.log_penalty = torch.nn.Parameter(torch.zeros(()))
        if self.random_features:
            prior.register_buffer("random_map", torch.randn(features, width) / features**0.5)
        if self.prior == "full":
            # The weights are mean + root @ v, with the penalty on v.
            prior.mean = torch.nn.Parameter(torch.zeros(width, 1))
            prior.root = torch.nn.Parameter(torch.eye(width))
        return prior

    def _design(self, copies: nn.Copies, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the rows that are regressed on, and what the prior's mean predicts for them."""
        if self.random_features:
            rows = (rows @ copies.of_prior("random_map").double()).relu()
        if self.prior == "scalar":
            return rows, 0.0
        return rows @ copies.of_prior("root").double(), rows @ copies.of_prior("mean").double()

    def _table(self, copies: nn.Copies, rows: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's row of the design, followed by its wanted outputs."""

        design, expected = self._design(copies, rows)
        wanted = targets.reshape(*rows.shape[:2], -1)
        if not targets.is_floating_point():
            wanted = rows.new_zeros(*targets.shape, copies.outputs).scatter_(2, wanted, 1.0)
        return torch.cat([design, wanted.double() - expected], 2)

    def _penalty(self, copies: nn.Copies, candidate: float) -> Tensor:
        return candidate * copies.of_prior("log_penalty").double().exp()

    def shapes(self, features: int, outputs: int) -> list[tuple[int, ...]]:
        width = self._width(features)
        return [(1, 1), (1, width + outputs), (width, width + outputs)]

    def add(self, copies: nn.Copies, sums: list[Tensor], rows: Tensor, targets: Tensor) -> None:
        count, total, scatter = sums
        table, before = self._table(copies, rows, targets), (count.clone(), total.clone())
        count += rows.shape[1]
        total += table.sum(1, keepdim=True)
        centred = table - between_means(*before, count.clone(), total.clone())
        scatter.baddbmm_(centred[..., : -copies.outputs].mT, centred)

    def solve(self, copies: nn.Copies, sums: list[Tensor], **settings: float) -> list[Tensor]:
        """Solve for the centred samples, then put their mean back by Sherman and Morrison."""

        count, total, scatter = sums
        width, penalty = self._width(copies.features), self._penalty(copies, settings["penalty"])
        mean, mean_wanted = (total / count).tensor_split([width], 2)
        right = torch.cat([mean.mT, scatter[..., width:]], 2)
        solved = solve_positive(scatter[..., :width], right, penalty)
        direction, weights = solved[..., :1], solved[..., 1:]
        step = (mean_wanted - mean @ weights) / (1 / count + mean @ direction)
        return [weights + direction * step]

    def read_out(self, copies: nn.Copies, solution: list[Tensor], rows: Tensor) -> Tensor:
        design, expected = self._design(copies, rows)
        return design @ solution[0] + expected

    def predict_after(
        self, copies: nn.Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        """Solve the samples' system instead of the features', if that one is smaller."""
        samples = inputs.shape[1:4].numel()
        if samples >= self._width(copies.features) or len(copies.candidates) > 1:
            return super().predict_after(copies, inputs, targets, queries)
        table = self._table(copies, inputs.flatten(1, 3).double(), targets.flatten(1, 3))
        design, wanted = _with_mean_in_one_row(table).tensor_split([-copies.outputs], 2)
        penalty = self._penalty(copies, copies.candidates[0]["penalty"])
        weights = design.mT @ solve_positive(design @ design.mT, wanted, penalty)
        return self.read_out(copies, [weights], queries.double())

    def check_scenario(self, scenario: Scenario) -> Iterator[Mistake]:
        if isinstance(scenario, TaskIncremental):
            why = "ridge fits every output to every sample, so its loss can't keep to one task"
            yield Mistake.at("online.kind", f"{why}, as task_incremental asks. Use lda")

    def check_prior(self, run: Facts, trained: Self, outputs: int) -> Iterator[Mistake]:
        return self._differing_from(trained, ("random_features", "prior"))


def _with_mean_in_one_row(table: Tensor) -> Tensor:
    """Reflect the samples so that only the first is far from zero. The regression is the same."""

    root = table.shape[1] ** 0.5
    first = root * table.mean(1, keepdim=True)
    return torch.cat([first, table[:, 1:] - (first + table[:, :1]) / (root + 1)], 1)
