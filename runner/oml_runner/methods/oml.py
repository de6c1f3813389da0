"""OML (Javed & White 2019): train an encoder on which a head learns online without forgetting.

Each step draws episodes (`episodic.py`). The head takes SGD steps along each trajectory, and the
loss on the queries is differentiated through those steps. Adam then descends it (`trained.py`).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Added, Count, Natural, NonNegative, Positive
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Batch, Problem
from oml_runner.layers.model import Model
from oml_runner.methods.episodic import EpisodicMethod, InnerSgd, Reset
from oml_runner.methods.step import Step

Weights = list["Tensor"]
"""A value for each of the head's parameters, in their order, as [episode, ...]."""
_SGD = "sgd"
"""The learner whose prior the learned rates are, so that it is scored with them."""


class Oml(EpisodicMethod):
    """OML (the report's MRCL): the head learns the trajectory's tasks one after another."""

    takes_many_episodes: ClassVar = True

    kind: Literal["oml"]
    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    inner_lr_limit: Annotated[NonNegative, Added(0.0)] = 0.0
    """Before training, lower `inner_lr` until a step on one sample moves its output by at most so
    many times the loss's gradient. 0 means no limit."""
    learned_inner_lr: Annotated[Literal["none", "shared", "per_weight"], Added("none")] = "none"
    """Train a factor on `inner_lr` too: one number, or one for each of the head's weights. An
    online arm of the kind `sgd` multiplies its rates by it."""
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
        # The encoder is frozen in the inner loop, so one pass serves all the step's samples.
        support, query = self.all_episodes(step)
        if self.order == "shuffled":
            support = _shuffled(support, step.generator)
        trajectory = support.map(lambda rows: self.in_steps(rows, dim=1))
        factors = step.network.prior_for(_SGD)
        lr = factors.times(self.inner_lr) if isinstance(factors, nn.LearnedRates) else self.inner_lr
        loop = InnerLoop(step.network.head, step.criterion, lr, self.first_order)
        if self.truncate:
            return self._truncated_loss(loop, trajectory, query)
        outputs = loop.predict_after(trajectory, query.inputs)
        return step.criterion.mean(outputs * self.logit_scale, query.targets)

    def _truncated_loss(self, loop: InnerLoop, trajectory: Batch, query: Batch) -> Tensor:
        """Return the mean over windows of the loss on the queries that are due after each."""
        weights, losses = loop.start(trajectory), []
        windows = (torch.split(rows, self.truncate, 1) for rows in trajectory[:2])
        for number, window in enumerate(map(Batch, *windows), start=1):
            weights = loop.adapt(weights, window)
            begun = math.ceil(number * self.truncate * self.inner_batch_size / self.shots)
            due = self.remember + begun * self.queries if self.order == "correlated" else None
            outputs = loop.predict(weights, query.inputs[:, :due]) * self.logit_scale
            losses.append(loop.criterion.mean(outputs, query.targets[:, :due]))
            weights = [weight.detach() for weight in weights]
        return torch.stack(losses).mean()

    @property
    def _inner_sgd(self) -> InnerSgd:
        return InnerSgd(self.inner_lr, self.inner_lr_limit, self.reset)

    @property
    def shots_at_once(self) -> int:
        return self.inner_batch_size

    def after_prepare(self, network: nn.Network) -> None:
        if self.learned_inner_lr == "shared":
            network.add_prior(lambda *_: nn.LearnedRates.shared(), _SGD)
        elif self.learned_inner_lr == "per_weight":
            network.add_prior(lambda *_: nn.LearnedRates.per_weight(network), _SGD)

    def ready_for(self, network: nn.Network, problem: Problem) -> Self:
        limited = super().ready_for(network, problem)
        if not isinstance(factors := network.prior_for(_SGD), nn.LearnedRates):
            return limited
        # The factors take the limit in, so that `sgd` at the spec's `inner_lr` is as trained.
        factors.start_at(limited.inner_lr / self.inner_lr)
        return limited._changed({"inner_lr": self.inner_lr})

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


def _shuffled(support: Batch, generator: torch.Generator) -> Batch:
    """Put each episode's samples into an order of its own."""
    (episodes, length), device = support.targets.shape[:2], support.targets.device
    orders = [torch.randperm(length, generator=generator, device=device) for _ in range(episodes)]
    places = torch.arange(episodes, device=device)[:, None], torch.stack(orders)
    return support.map(lambda rows: rows[places])


@dataclass
class InnerLoop:
    """SGD on any head, which itself stays as it is. Each episode adapts its own copy of it.

    Every tensor leads with the episodes. A trajectory is [episode, step, sample, ...].
    """

    head: torch.nn.Module
    criterion: nn.Criterion
    lr: float | Tensor | list[Tensor]
    """One rate, which may be learned, or a tensor of rates for each of the head's parameters."""
    first_order: bool = False
    buffers: dict[str, Tensor] = field(default_factory=dict)
    """The tensors to use in place of the head's own buffers."""

    def start(self, trajectory: Batch) -> Weights:
        return nn.shared_by(len(trajectory.inputs), self.head.parameters())

    def predict_after(self, trajectory: Batch, queries: Tensor) -> Tensor:
        """Return the head's outputs on the queries, once it has learned the trajectory."""
        weights = self.start(trajectory)
        if (lr := self._fast_rate) is not None and not self.first_order:
            return nn.head_sgd.predict_after(weights, *trajectory[:2], queries, lr, self.criterion)
        return self.predict(self.adapt(weights, trajectory), queries)

    def adapt(self, weights: Weights, trajectory: Batch) -> Weights:
        """Return the weights after one step on each batch."""
        if (lr := self._fast_rate) is not None:
            return self._fast_adapt(weights, trajectory, lr)
        rates = self.lr if isinstance(self.lr, list) else [self.lr] * len(weights)
        with torch.enable_grad(), nn.differentiable_kernels(self.head, twice=True):
            # A weight that the outer step leaves frozen still adapts here.
            weights = [w if w.grad_fn else w.detach().requires_grad_() for w in weights]
            for features, targets in nn.in_turn(trajectory.inputs, trajectory.targets):
                # This sums the episodes' mean losses, so each gets the gradient of its own.
                loss = len(targets) * self.criterion.mean(self.predict(weights, features), targets)
                # Keeping the gradients in the graph is what makes OML second order.
                gradients = torch.autograd.grad(
                    loss, weights, create_graph=not self.first_order, materialize_grads=True
                )
                weights = [w - r * g for w, r, g in zip(weights, rates, gradients, strict=True)]
        return weights

    def predict(self, weights: Weights, features: Tensor) -> Tensor:
        if self._is_dense:
            return nn.head_sgd.predict(weights, features)
        # Any other head may not bear vmap, or may work in place, so each episode has its own call.
        call, names = nn.with_weights(self.head), list(dict(self.head.named_parameters()))
        outputs = [
            call(dict(zip(names, own, strict=True)) | self.buffers, rows.clone())
            for *own, rows in zip(*weights, features, strict=True)
        ]
        return torch.stack(outputs)

    # Linear layers with ReLU between them take shortcuts, which tests hold to the loop.

    @cached_property
    def _is_dense(self) -> bool:
        return nn.is_dense(self.head)

    @property
    def _fast_rate(self) -> float | Tensor | None:
        """The rate, if the shortcuts apply. To first order, they give it no gradient."""
        if isinstance(self.lr, list) or (isinstance(self.lr, torch.Tensor) and self.first_order):
            return None
        return self.lr if self._is_dense else None

    def _fast_adapt(self, weights: Weights, trajectory: Batch, lr: float | Tensor) -> Weights:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
            end = nn.head_sgd.descend(weights, *trajectory[:2], lr, self.criterion)
        if self.first_order:  # The gradient passes straight to the starting weights.
            return [e + (s - s.detach()) for s, e in zip(weights, end, strict=True)]
        return end
