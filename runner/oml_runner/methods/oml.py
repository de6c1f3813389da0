"""OML (Javed & White 2019): train an encoder on which a head learns online without forgetting.

Each step draws an episode (`episodic.py`). The head takes SGD steps along its trajectory, and the
loss on its queries is differentiated through those steps. Adam then descends it (`trained.py`).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Added, Count, Natural, NonNegative, Positive
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Batch
from oml_runner.layers.model import Model
from oml_runner.methods.episodic import EpisodicMethod, InnerSgd, Reset
from oml_runner.methods.step import Step

Weights = list["Tensor"]
"""A value for each of the head's parameters, in their order."""


class Oml(EpisodicMethod):
    """OML (the report's MRCL): the head learns the trajectory's tasks one after another."""

    kind: Literal["oml"]
    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    inner_lr_limit: Annotated[NonNegative, Added(0.0)] = 0.0
    """Before training, lower `inner_lr` until a step on one sample moves its output by at most so
    many times the loss's gradient. 0 means no limit."""
    inner_batch_size: Count = 1
    """Samples in each inner step."""
    first_order: bool = False
    """Treat the inner gradients as constants."""
    reset: Reset = "none"
    """Before each trajectory, redraw its classes' output rows or the whole output layer.
    With `zero` the output layer starts at zero, and has one output per task."""
    order: Literal["correlated", "shuffled"] = "correlated"
    """`shuffled` mixes the trajectory's tasks, which is the report's reading of Oracle."""
    truncate: Natural = 0
    """Take the query loss and cut the graph after every so many inner steps. 0 never cuts."""

    def loss(self, step: Step) -> Tensor:
        # The encoder is frozen in the inner loop, so one pass serves the whole episode.
        support, query = self.episode(step)
        if self.order == "shuffled":
            length, device = len(support.targets), support.targets.device
            order = torch.randperm(length, generator=step.generator, device=device)
            support = support.map(lambda rows: rows[order])
        trajectory = support.map(self.in_steps)
        loop = InnerLoop(step.network.head, step.criterion, self.inner_lr, self.first_order)
        if self.truncate:
            return self._truncated_loss(loop, trajectory, query)
        outputs = loop.predict_after(trajectory, query.inputs)
        return step.criterion.mean(outputs * self.logit_scale, query.targets)

    def _truncated_loss(self, loop: InnerLoop, trajectory: Batch, query: Batch) -> Tensor:
        """Return the mean over windows of the loss on the queries that are due after each."""
        weights: Weights = list(loop.head.parameters())
        losses = []
        windows = (torch.split(rows, self.truncate) for rows in trajectory[:2])
        for number, window in enumerate(map(Batch, *windows), start=1):
            weights = loop.adapt(weights, window)
            begun = math.ceil(number * self.truncate * self.inner_batch_size / self.shots)
            due = self.remember + begun * self.queries if self.order == "correlated" else None
            outputs = loop.predict(weights, query.inputs[:due]) * self.logit_scale
            losses.append(loop.criterion.mean(outputs, query.targets[:due]))
            weights = [weight.detach() for weight in weights]
        return torch.stack(losses).mean()

    @property
    def _inner_sgd(self) -> InnerSgd:
        return InnerSgd(self.inner_lr, self.inner_lr_limit, self.reset)

    @property
    def shots_at_once(self) -> int:
        return self.inner_batch_size

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        # One shot of each class leaves no order to shuffle.
        if not (dataset.has_classes and method.relabels and self.order == "correlated"):
            return method
        # For the same number of images, many classes teach more than many shots do.
        return method.with_episode(tasks=20, shots=1, queries=1)

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if self.order == "shuffled" and self.tasks == 1:
            yield Mistake.at("pretrain.order", "has nothing to shuffle in one task. Raise tasks")
        if self.truncate and self.query_from == "both":
            yield Mistake.at("pretrain.truncate", 'must be 0 with query_from = "both"')


@dataclass
class InnerLoop:
    """SGD on any head, which itself stays as it is. A trajectory is [step, sample, ...]."""

    head: torch.nn.Module
    criterion: nn.Criterion
    lr: float
    first_order: bool = False
    buffers: dict[str, Tensor] = field(default_factory=dict)
    """The tensors to use in place of the head's own buffers."""

    def predict_after(self, trajectory: Batch, queries: Tensor) -> Tensor:
        """Return the head's outputs on the queries, once it has learned the trajectory."""
        weights: Weights = list(self.head.parameters())
        if nn.is_dense(self.head) and not self.first_order:
            return self._fast_predict_after(weights, trajectory, queries)
        return self.predict(self.adapt(weights, trajectory), queries)

    def adapt(self, weights: Weights, trajectory: Batch) -> Weights:
        """Return the weights after one step on each batch."""
        if nn.is_dense(self.head):
            return self._fast_adapt(weights, trajectory)
        # A weight that the outer step leaves frozen still adapts here.
        weights = [w if w.requires_grad else w.detach().requires_grad_() for w in weights]
        with torch.enable_grad(), nn.differentiable_kernels(self.head, twice=True):
            for features, targets in zip(trajectory.inputs, trajectory.targets, strict=True):
                loss = self.criterion.mean(self.predict(weights, features), targets)
                # Keeping the gradients in the graph is what makes OML second order.
                gradients = torch.autograd.grad(
                    loss, weights, create_graph=not self.first_order, materialize_grads=True
                )
                weights = [w - self.lr * g for w, g in zip(weights, gradients, strict=True)]
        return weights

    def predict(self, weights: Weights, features: Tensor) -> Tensor:
        named = dict(zip(dict(self.head.named_parameters()), weights, strict=True))
        # The features are copied, in case the head works in place.
        return nn.with_weights(self.head)(named | self.buffers, features.clone())

    # Linear layers with ReLU between them take these two shortcuts, which tests hold to the loop.
    # `head_sgd` runs many copies side by side, so each tensor gains a first dimension of size 1.

    def _fast_predict_after(self, weights: Weights, trajectory: Batch, queries: Tensor) -> Tensor:
        start = [w[None] for w in weights]
        steps = trajectory.inputs[None], trajectory.targets[None]
        outputs = nn.head_sgd.predict_after(start, *steps, queries[None], self.lr, self.criterion)
        return outputs.squeeze(0)

    def _fast_adapt(self, weights: Weights, trajectory: Batch) -> Weights:
        start = [w[None] for w in weights]
        steps = trajectory.inputs[None], trajectory.targets[None]
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
            end = nn.head_sgd.descend(start, *steps, self.lr, self.criterion)
        if self.first_order:  # The gradient passes straight to the starting weights.
            end = [e + (s - s.detach()) for s, e in zip(start, end, strict=True)]
        return [w.squeeze(0) for w in end]
