"""The losses, each with its score.

Outputs are [..., sample, output] and targets are [..., sample]. In regression with several outputs,
targets are [..., sample, output] too.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from oml_runner.core.errors import InputError


class Criterion(Protocol):
    metric: str
    """The name of the test score."""
    worst: float
    """The score of a diverged stream."""
    sign: int
    """1 if a higher score is better, else -1."""

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's loss."""

    def relevant(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return whether each output takes part in its sample's loss."""

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the gradient of each sample's loss with respect to its outputs."""

    def score(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's score."""


class CrossEntropy:
    metric = "test_accuracy"
    worst = 0.0
    sign = 1

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs.flatten(0, -2), targets.flatten())

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -outputs.log_softmax(-1).gather(-1, targets[..., None]).squeeze(-1)

    def relevant(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.ones_like(outputs, dtype=torch.bool)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        probabilities = outputs.softmax(-1)
        return probabilities - torch.zeros_like(probabilities).scatter_(-1, targets[..., None], 1.0)

    def score(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.argmax(-1) == targets).to(outputs.dtype)


@dataclass
class WithinTask:
    """The cross-entropy among the classes of each sample's own task, whose labels are adjacent."""

    classes_per_task: int
    metric = CrossEntropy.metric
    worst = CrossEntropy.worst
    sign = CrossEntropy.sign

    def relevant(self, outputs: Tensor, targets: Tensor) -> Tensor:
        tasks = torch.arange(outputs.shape[-1], device=outputs.device) // self.classes_per_task
        return tasks == targets[..., None] // self.classes_per_task

    def _masked(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.where(self.relevant(outputs, targets), -math.inf)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return CrossEntropy().losses(self._masked(outputs, targets), targets)

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return CrossEntropy().mean(self._masked(outputs, targets), targets)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return CrossEntropy().gradient(self._masked(outputs, targets), targets)

    def score(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return CrossEntropy().score(self._masked(outputs, targets), targets)


class SquaredError:
    """The squared error, averaged over the outputs."""

    metric = "test_mse"
    worst = math.inf
    sign = -1

    @staticmethod
    def require_outputs(outputs: int, target_size: int) -> None:
        if outputs != target_size:
            raise InputError(
                f"Float targets need a head with one output for each of a target's {target_size} "
                f"values, but it has {outputs}. Give classes as integers."
            )

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.shape != targets.shape:
            has_several = targets.ndim == outputs.ndim > 1
            self.require_outputs(outputs.shape[-1], targets.shape[-1] if has_several else 1)
        return F.mse_loss(outputs.view_as(targets), targets.to(outputs.dtype))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.score(outputs, targets)

    def relevant(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.ones_like(outputs, dtype=torch.bool)

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.shape[-1] == 1:
            return 2 * (outputs - targets[..., None])
        return 2 / outputs.shape[-1] * (outputs - targets)

    def score(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.shape[-1] == 1:
            return (outputs.squeeze(-1) - targets).square()
        return (outputs - targets).square().mean(-1)
