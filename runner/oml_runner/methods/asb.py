"""Alternating sequential and batch learning: Frati et al. (2024)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Added, Count, Natural, NonNegative, Positive
from oml_runner.datasets.base import Dataset
from oml_runner.layers.model import Model
from oml_runner.methods.episodic import EpisodicMethod, InnerSgd
from oml_runner.methods.step import Step


class Asb(EpisodicMethod):
    """ASB: zap a class, relearn it by SGD on all weights, keep those, and take one batch step."""

    kind: Literal["asb"]
    steps: Count = 9000
    """Optimiser steps."""
    lr: Positive = 1e-3
    """Adam's rate. The default is [lower for wide layers](methods.md#defaults)."""
    tasks: Count = 1
    """Classes that are zapped and relearned in each step."""
    shots: Count = 20
    """Images of each, with an SGD step on every one."""
    queries: Count = 20
    """Images of each in the batch."""
    query_from: Literal["unseen", "trajectory", "both"] = "trajectory"
    """Whether those are fresh, the trajectory's own, or fresh and joined by all the trajectory."""
    remember: Natural = 64
    """Further images in the batch, one each of other classes."""
    inner_lr: Positive = 0.1
    """SGD's rate."""
    inner_lr_limit: Annotated[NonNegative, Added(0.0)] = 0.0
    """Before training, lower `inner_lr` until a step on one sample moves its output by at most so
    many times the loss's gradient. 0 means no limit."""

    def before_loss(self, step: Step) -> None:
        network = step.network
        inputs, targets, _ = step.sample.map(lambda rows: self.split(rows)[0])
        network.zap(targets[:: self.shots], step.generator)
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        for image, label in zip(inputs[:, None], targets[:, None], strict=True):
            with torch.enable_grad():
                loss = step.criterion.mean(network.head(step.encode(image)), label)
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=self.inner_lr)

    def loss(self, step: Step) -> Tensor:
        batch = step.sample.map(lambda rows: self.split(rows)[1])
        outputs = step.network.head(step.encode(batch.inputs))
        return step.criterion.mean(outputs * self.logit_scale, batch.targets)

    @property
    def _inner_sgd(self) -> InnerSgd:
        return InnerSgd(self.inner_lr, self.inner_lr_limit, adapts=lambda name: True)

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        # Its inner steps are kept, so larger ones add up and kill the units.
        return method if self.is_chosen("inner_lr") else method.with_defaults(inner_lr_limit=0.03)

    def _why_one_episode(self) -> str:
        return "ASB keeps the weights that an episode ends with, so episodes can't run side by side"

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if not run.has_classes:
            yield Mistake.at("pretrain.kind", "ASB needs classes, and regression has none")
        if run.has_batch_norm:
            message = 'ASB steps on single images. Use norm = "instance", not batch normalisation'
            yield Mistake.at("model.encoder", message)
