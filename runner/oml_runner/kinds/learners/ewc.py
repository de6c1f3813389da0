"""Elastic weight consolidation: Kirkpatrick et al. (2017)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from oml_runner.kinds.learners.gradient import EitherOptimizer
from oml_runner.kinds.section import Choices, Positive, Widened

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.learning.online.copies import Copies
    from oml_runner.learning.online.optimizers import SgdOptimizer


@dataclass
class _Penalised:
    """The penalties `strength / 2 * F_t * (w - w_t)²` of all tasks sum to one quadratic, whose
    gradient is `curvature * w - pull`."""

    optimizer: SgdOptimizer
    curvature: list[Tensor]
    pull: list[Tensor]

    @property
    def weights(self) -> list[Tensor]:
        return self.optimizer.weights

    def tensors(self) -> list[Tensor]:
        return [*self.optimizer.tensors(), *self.curvature, *self.pull]

    def load(self, saved: list[Tensor]) -> None:
        from oml_runner.learning.adam import copy_into

        penalties = [*self.curvature, *self.pull]
        self.optimizer.load(saved[: -len(penalties)])
        copy_into(penalties, saved[-len(penalties) :])


class Ewc(EitherOptimizer):
    """Elastic weight consolidation, with a diagonal Fisher penalty added at each task's end."""

    kind: Literal["ewc"]
    strength_candidates: Annotated[Choices[Positive], Widened(1e-4, 1e8)] = Field(
        default=[0.1, 1.0, 10.0, 100.0]
    )
    """Weights of the penalty (λ) to choose from."""

    @property
    def is_factored(self) -> bool:
        return False

    def start(self, copies: Copies) -> _Penalised:
        from oml_runner.learning.online.optimizers import OPTIMIZERS

        optimizer = OPTIMIZERS[self.optimizer](copies)
        return _Penalised(optimizer, _zeros(optimizer.weights), _zeros(optimizer.weights))

    def learn(
        self, copies: Copies, state: _Penalised, inputs: Tensor, targets: Tensor
    ) -> _Penalised:
        from oml_runner.learning.online.copies import in_turn

        for task in in_turn(inputs, targets):
            for batch in in_turn(*task):
                gradients = copies.head.gradients(state.weights, *batch)
                terms = zip(gradients, state.weights, state.curvature, state.pull, strict=True)
                state.optimizer.apply([g.addcmul_(c, w).sub_(pull) for g, w, c, pull in terms])
            _consolidate(copies, state, *task)
        return state


def _consolidate(copies: Copies, state: _Penalised, inputs: Tensor, targets: Tensor) -> None:
    """Add the penalty of a task, with the empirical Fisher of its samples."""
    from oml_runner.learning.online.copies import in_turn
    from oml_runner.learning.online.heads import per_copy

    squares = _zeros(state.weights)
    for sample, target in in_turn(inputs, targets, merged=2):
        gradients = copies.head.gradients(state.weights, sample[:, None], target[:, None])
        for square, gradient in zip(squares, gradients, strict=True):
            square.addcmul_(gradient, gradient)
    scale = copies.setting("strength") / targets[0].numel()
    terms = zip(squares, state.weights, state.curvature, state.pull, strict=True)
    for fisher, weight, curvature, pull in terms:
        fisher *= per_copy(scale, fisher)
        curvature += fisher
        pull.addcmul_(fisher, weight)


def _zeros(weights: list[Tensor]) -> list[Tensor]:
    return [weight.new_zeros(weight.shape) for weight in weights]
