"""The methods that train on independent batches: Pretraining and SR-NN."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Self

from oml_runner import nn
from oml_runner.core.lazy import F, Tensor, torch
from oml_runner.core.settings import Added, ClassesOnly, Count, Fraction, Natural, Positive
from oml_runner.datasets.base import Dataset
from oml_runner.layers.model import Model
from oml_runner.methods.step import Step
from oml_runner.methods.trained import UNIT_LOGITS, TrainedMethod


class BatchMethod(TrainedMethod):
    """Each step draws a batch from all of the training split."""

    smoke_limits: ClassVar = {"batch_size": 16}

    batch_size: Count = 256
    """Samples in each step."""

    @property
    def samples_per_step(self) -> int:
        return self.batch_size

    def predict(self, step: Step) -> Tensor:
        """Return the head's outputs on the step's batch."""
        return _own_outputs(step)


class Pretraining(TrainedMethod):
    """The paper's Pretraining baseline. `evaluation.frozen_layers` says where it is cut."""

    smoke_limits: ClassVar = {"batch_size": 16, "zap_every": 1}

    kind: Literal["pretraining"]
    batch_size: Count = 256
    """Samples in each step."""
    cosine_head: Annotated[bool, ClassesOnly] = False
    """Scale the output layer's rows to length 1 and drop its bias."""
    zap_every: Annotated[Natural, Added(0), ClassesOnly] = 0
    """Steps between zappings, which redraw rows of the output layer. 0 never zaps."""
    zap_fraction: Annotated[Fraction, Added(1.0), ClassesOnly] = 1.0
    """The share of the rows that a zapping redraws, picked at random."""

    @property
    def samples_per_step(self) -> int:
        return self.batch_size

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        is_unit = model.unit_length and dataset.has_classes
        return method.with_defaults(logit_scale=UNIT_LOGITS) if is_unit else method

    def before_loss(self, step: Step) -> None:
        if self.zap_every and step.number and step.number % self.zap_every == 0:
            rows, device = step.network.widths[-1], step.sample.targets.device
            shuffled = torch.randperm(rows, generator=step.generator, device=device)
            step.network.zap(shuffled[: max(1, round(self.zap_fraction * rows))], step.generator)

    def prepare(self, network: nn.Network) -> None:
        if self.cosine_head:
            network.output_layer.bias.requires_grad_(False).zero_()

    def predict(self, step: Step) -> Tensor:
        if not self.cosine_head:
            return _own_outputs(step)
        directions = F.normalize(step.network.output_layer.weight)
        return F.linear(step.network.hidden_layers(step.features), directions)

    def loss(self, step: Step) -> Tensor:
        return step.criterion.mean(self.predict(step) * self.logit_scale, step.sample.targets)


class Srnn(Pretraining):
    """SR-NN: Pretraining with the Set-KL penalty on each feature's mean activation."""

    kind: Literal["srnn"]  # type: ignore[assignment]
    beta: Positive = 0.1
    """The mean activation above which a unit is penalised."""
    penalty: Positive = 1.0
    """Weight of the penalty."""

    def loss(self, step: Step) -> Tensor:
        return super().loss(step) + self.penalty * set_kl(step.features, self.beta)


def _own_outputs(step: Step) -> Tensor:
    """Return the head's outputs. In regression, a sample has only those of its own function."""
    network, functions = step.network, step.sample.functions
    if functions is None:
        outputs: Tensor = network.head(step.features)
        return outputs
    last = network.output_layer
    size = step.sample.targets[0].numel()
    own = size * functions[:, None] + torch.arange(size, device=functions.device)
    # Unlike indexing, an embedding sums its gradient in a fixed order.
    rows, bias = (F.embedding(own, w) for w in (last.weight, last.bias[:, None]))
    hidden: Tensor = network.hidden_layers(step.features)
    return (hidden[:, None] * rows).sum(2) + bias.squeeze(2)


def set_kl(features: Tensor, beta: float) -> Tensor:
    """Return the units' mean KL divergence to the exponentials whose mean is at most `beta`."""
    mean = features.mean(0)
    # Clamped so that the units which cost nothing can't put a NaN into the gradient.
    ratio = beta / (mean.clamp(min=beta) + 1e-4)
    return (ratio - ratio.log() - 1).where(mean > beta, 0).mean()
