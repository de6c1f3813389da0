"""MAML-Rep, from the same paper as OML."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from oml_runner.core.lazy import Tensor
from oml_runner.core.settings import Added, Count, NonNegative, Positive
from oml_runner.methods.episodic import EpisodicMethod, InnerSgd, Reset
from oml_runner.methods.oml import InnerLoop
from oml_runner.methods.step import Step


class MamlRep(EpisodicMethod):
    """MAML-Rep: every inner step of the head sees the whole support set."""

    takes_many_episodes: ClassVar = True

    kind: Literal["maml_rep"]
    tasks: Count = 5
    """Classes or functions in the support set."""
    inner_steps: Count = 5
    """Inner steps."""
    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    inner_lr_limit: Annotated[NonNegative, Added(0.0)] = 0.0
    """Before training, lower `inner_lr` until a step on one sample moves its output by at most so
    many times the loss's gradient. 0 means no limit."""
    first_order: bool = False
    """Treat the inner gradients as constants."""
    reset: Reset = "none"
    """Before each trajectory, redraw its classes' output rows or the whole output layer.
    With `zero` the output layer starts at zero, and has one output per task."""

    def loss(self, step: Step) -> Tensor:
        support, query = self.all_episodes(step)
        repeated = support.map(
            lambda rows: rows[:, None].expand(-1, self.inner_steps, *rows.shape[1:])
        )
        loop = InnerLoop(step.network.head, step.criterion, self.inner_lr, self.first_order)
        outputs = loop.predict_after(repeated, query.inputs)
        return step.criterion.mean(outputs * self.logit_scale, query.targets)

    @property
    def _inner_sgd(self) -> InnerSgd:
        return InnerSgd(self.inner_lr, self.inner_lr_limit, self.reset)
