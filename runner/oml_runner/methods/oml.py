"""OML (Javed & White 2019). `learning/textbook.py` has its loop without the fast path."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, Self

from oml_runner.core.kind import Facts
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Natural
from oml_runner.datasets.base import Dataset
from oml_runner.layers.model import Model
from oml_runner.methods.episodic import TrajectoryMethod
from oml_runner.methods.inner_loop import SGD, InnerLoopMethod
from oml_runner.methods.step import Step

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.datasets.problem import Batch


class Oml(InnerLoopMethod, TrajectoryMethod):
    """OML (the report's MRCL): the head learns the trajectory's tasks one after another."""

    kind: Literal["oml"]
    order: Literal["correlated", "shuffled"] = "correlated"
    """`shuffled` mixes the trajectory's tasks, which is the report's reading of Oracle."""
    truncate: Natural = 0
    """Take the query loss and cut the graph after every so many inner steps. 0 never cuts."""

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        # One shot of each class leaves no order to shuffle.
        if not (dataset.has_classes and method.relabels and self.order == "correlated"):
            return method
        # For the same number of images, many classes teach more than many shots do.
        return method.with_episode(tasks=20, shots=1, queries=1)

    def loss(self, step: Step) -> Tensor:

        # The encoder is frozen in the inner loop, so one pass serves the whole episode.
        support, query = self.episode(step)
        if self.order == "shuffled":
            length, device = len(support.targets), support.targets.device
            order = torch.randperm(length, generator=step.generator, device=device)
            support = support.map(lambda rows: rows[order])
        trajectory = support.map(self.in_steps)
        if self.truncate:
            return self._truncated_loss(step, trajectory, query)
        return self.adapted_loss(step, trajectory, query)

    def _truncated_loss(self, step: Step, trajectory: Batch, query: Batch) -> Tensor:
        """The mean over windows of the loss on the tasks begun so far and those to remember."""

        copies = step.copies([{"lr": self.inner_lr}], self.inner_batch_size)
        state, losses = SGD.start(copies), []
        windows = (torch.split(rows[None, None], self.truncate, 2) for rows in trajectory[:2])
        for number, (inputs, targets) in enumerate(zip(*windows, strict=True), start=1):
            state = self.adapt(copies, state, inputs, targets)
            begun = math.ceil(number * self.truncate * self.inner_batch_size / self.shots)
            due = self.remember + begun * self.queries if self.order == "correlated" else None
            outputs = SGD.predict(copies, state, query.inputs[None, :due]) * self.logit_scale
            losses.append(step.criterion.mean(outputs, query.targets[None, :due]))
            state.weights = [weight.detach() for weight in state.weights]
        return torch.stack(losses).mean()

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if self.order == "shuffled" and self.tasks == 1:
            yield Mistake.at("pretrain.order", "has nothing to shuffle in one task. Raise tasks")
        if self.truncate and self.query_from == "both":
            yield Mistake.at("pretrain.truncate", 'must be 0 with query_from = "both"')
