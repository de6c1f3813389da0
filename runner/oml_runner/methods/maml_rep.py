"""MAML-Rep, from the same paper as OML."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from oml_runner.core.settings import Count
from oml_runner.methods.inner_loop import InnerLoopMethod
from oml_runner.methods.step import Step

if TYPE_CHECKING:
    from torch import Tensor


class MamlRep(InnerLoopMethod):
    """MAML-Rep: every inner step of the head sees the whole support set."""

    kind: Literal["maml_rep"]
    tasks: Count = 5
    """Classes or functions in the support set."""
    inner_steps: Count = 5
    """Inner steps."""

    def loss(self, step: Step) -> Tensor:
        support, query = self.episode(step)
        repeated = support.map(lambda rows: rows.expand(self.inner_steps, *rows.shape))
        return self.adapted_loss(step, repeated, query)
