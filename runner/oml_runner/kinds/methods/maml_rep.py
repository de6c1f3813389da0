"""MAML-Rep, from the same paper as OML."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from oml_runner.kinds.methods.inner_loop import InnerLoopMethod
from oml_runner.kinds.section import Count

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.kinds.mistakes import Key
    from oml_runner.learning.training.step import Step


class MamlRep(InnerLoopMethod):
    """MAML-Rep: every inner step of the head sees the whole support set."""

    kind: Literal["maml_rep"]
    tasks: Count = 5
    """Classes or functions in the support set."""
    inner_steps: Count = 5
    """Inner steps."""

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        repeated = self.inner_steps * self.tasks * self.shots * run.features
        return super().array_sizes(run) | {("pretrain", "inner_steps"): repeated}

    def loss(self, step: Step) -> Tensor:
        support, query = self.episode(step)
        repeated = support.map(lambda rows: rows.expand(self.inner_steps, *rows.shape))
        return self.adapted_loss(step, repeated, query)
