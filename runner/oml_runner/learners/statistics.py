"""What the learners share that keep sums of the stream, and solve for their answer when asked."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.learners.base import Learner, State


class StatisticsLearner(Learner):
    """The sums don't depend on the candidate, so a stream's candidates share them.

    Sums and outputs are in double precision, and products are summed around the mean. Otherwise
    rounding would hide what sets the classes apart in features that are far from zero.
    """

    learns_step_by_step: ClassVar = False
    lesson_samples: ClassVar = 512

    @abstractmethod
    def shapes(self, features: int, outputs: int) -> list[tuple[int, ...]]:
        """Return the shapes of one stream's sums."""

    @abstractmethod
    def add(self, copies: nn.Copies, sums: list[Tensor], rows: Tensor, targets: Tensor) -> None:
        """Add `rows` [stream, sample, feature] and their `targets` to the sums, in place."""

    @abstractmethod
    def solve(self, copies: nn.Copies, sums: list[Tensor], **settings: float) -> list[Tensor]:
        """Return what `read_out` needs for one candidate. Each tensor leads with the streams."""

    @abstractmethod
    def read_out(self, copies: nn.Copies, solution: list[Tensor], rows: Tensor) -> Tensor:
        """Return the outputs [copy, sample, output]."""

    def start(self, copies: nn.Copies) -> State:
        shapes = self.shapes(copies.features, copies.outputs)
        like = torch.empty((), dtype=torch.float64, device=copies.device)
        return {"sums": [like.new_zeros(len(copies.streams), *shape) for shape in shapes]}

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        streams = len(copies.streams)
        rows = inputs[:streams].flatten(1, 3).double()
        self.add(copies, state["sums"], rows, targets[:streams].flatten(1, 3))
        return {"sums": state["sums"]}

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        if "solution" not in state:  # Scoring asks in several parts.
            solved = [self.solve(copies, state["sums"], **c) for c in copies.candidates]
            state["solution"] = [torch.cat(parts) for parts in zip(*solved, strict=True)]
        return self.read_out(copies, state["solution"], inputs.double())

    def parameter_count(self, copies: nn.Copies, state: State) -> int:
        return sum(part.numel() for part in state["solution"]) // copies.count

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        numbers = sum(map(math.prod, self.shapes(budget.features, budget.outputs)))
        return budget.candidates * budget.copies_of(2 * numbers, factored=True)


def add_and_centre(counts: Tensor, totals: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """Add `rows` [stream, sample, feature] to their classes' `counts` and `totals`, in place.

    Return the rows, shifted so that the sum of their products is what they add to the sum of
    products around the class means. The shift lies between a class's old mean and its new one.
    """

    own = torch.arange(len(labels), device=labels.device)[:, None], labels
    old_count, old_total = counts[own], totals[own]
    counts.scatter_add_(1, labels[..., None], torch.ones_like(old_count))
    totals.scatter_add_(1, labels[..., None].expand_as(rows), rows)
    return rows - between_means(old_count, old_total, counts[own], totals[own])


def between_means(old_count: Tensor, old_total: Tensor, count: Tensor, total: Tensor) -> Tensor:
    """Return the shift of `add_and_centre`, from a class's sums before and after its new rows."""
    root = (old_count / count).sqrt()
    return (total / count).lerp(old_total / old_count.clamp(min=1), root / (1 + root))


def weighted_centre(means: Tensor, weights: Tensor) -> Tensor:
    """Average `means` [stream, class, feature] over the classes, as a point to measure from.

    No prediction depends on that point, so no gradient passes through it.
    """
    return ((means * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)).detach()


def solve_positive(matrix: Tensor, right: Tensor, added: Tensor | float) -> Tensor:
    """Return `(matrix + added * I)⁻¹ right`, for a batch of matrices that may be singular."""

    # Less than this would be lost to rounding, and leave the matrix singular. The second limit
    # keeps one large entry from swamping the small ones.
    diagonal = matrix.diagonal(dim1=1, dim2=2).detach()
    least = torch.minimum(1e-14 * diagonal.sum(1, keepdim=True), 1e-8 * diagonal)
    shifted = matrix.clone()
    shifted.diagonal(dim1=1, dim2=2).add_(least.clamp(min=added))
    # Unlike cholesky, this neither raises on a diverged stream nor waits for a GPU.
    factor, failed = torch.linalg.cholesky_ex(shifted)
    return torch.cholesky_solve(right, factor).masked_fill(failed[:, None, None] > 0, torch.nan)
