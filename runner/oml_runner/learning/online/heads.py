"""Many independent copies of the layers that learn online, one for each stream and candidate.

Weights, inputs and targets all lead with the dimension of copies, as in `head_sgd`.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.func import functional_call

from oml_runner.learning.criteria import Criterion, CrossEntropy
from oml_runner.learning.fast import head_sgd

_CORE_CACHE_BYTES = 1024**2


class Copies(Protocol):
    def predict(self, weights: list[Tensor], inputs: Tensor) -> Tensor: ...

    def gradients(self, weights: list[Tensor], inputs: Tensor, targets: Tensor) -> list[Tensor]:
        """Of each copy's mean loss on one batch."""

    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        """New weights, after an SGD step on each batch of `inputs` [copy, step, batch, ...]."""


def per_copy(values: Tensor, like: Tensor) -> Tensor:
    """Shape `values` [copy] to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


@dataclass
class DenseHead:
    """Linear layers with ReLU between them, which take the fast paths."""

    loss: Criterion

    def predict(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        return head_sgd.predict(weights, inputs.flatten(2))

    def gradients(self, weights: list[Tensor], inputs: Tensor, targets: Tensor) -> list[Tensor]:
        *layer_inputs, outputs = head_sgd.activations(weights, inputs.flatten(2))
        slope = self.loss.slope(outputs, targets) / targets.shape[1]
        gradients: list[Tensor] = []
        for layer, seen in reversed(list(enumerate(layer_inputs))):
            outer = slope.mT * seen if targets.shape[1] == 1 else slope.mT @ seen
            gradients[:0] = [outer, slope.sum(1)]
            if layer:
                slope = (slope @ weights[2 * layer]) * (seen > 0)
        return gradients

    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        # Beyond the core's own cache, factors save more traffic than the loop saves overhead.
        fits = weights[0][0].nbytes <= _CORE_CACHE_BYTES
        if not (fits and self.can_compile(weights, targets.shape[-1])):
            return head_sgd.descend(weights, inputs.flatten(3), targets, lr, self.loss)
        from oml_runner.learning.fast import kernels  # Here, so that no other work waits for it.

        weights = [weight.clone() for weight in weights]
        kernels.sgd(weights, inputs.flatten(2), targets.flatten(1), lr)
        return weights

    def can_compile(self, weights: list[Tensor], batch: int) -> bool:
        """Whether `kernels` apply: a linear classifier, one sample a step, on a CPU."""
        classifier = len(weights) == 2 and isinstance(self.loss, CrossEntropy)
        full_precision = weights[0].dtype in (torch.float32, torch.float64)
        return classifier and full_precision and batch == 1 and weights[0].is_cpu


@dataclass
class ModuleHead:
    """Any module, by the textbook loop. Parameters other than `names` stay as they are."""

    loss: Criterion
    module: nn.Module
    names: list[str]

    def predict(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        if len(inputs) == 1:
            return self._one_copy([w.squeeze(0) for w in weights], inputs.squeeze(0))[None]
        outputs: Tensor = torch.vmap(self._one_copy)(weights, inputs)
        return outputs

    def _one_copy(self, weights: list[Tensor], inputs: Tensor) -> Tensor:
        named = dict(zip(self.names, weights, strict=True))
        outputs: Tensor = functional_call(self.module, named, inputs, tie_weights=False)
        return outputs

    def gradients(self, weights: list[Tensor], inputs: Tensor, targets: Tensor) -> list[Tensor]:
        leaves = [weight.detach().requires_grad_() for weight in weights]
        with torch.enable_grad():
            outputs = self.predict(leaves, inputs)
        slope = self.loss.slope(outputs.detach(), targets) / targets.shape[1]
        gradients = torch.autograd.grad(outputs, leaves, slope, materialize_grads=True)
        return [gradient.contiguous() for gradient in gradients]

    def descend(
        self, weights: list[Tensor], inputs: Tensor, targets: Tensor, lr: Tensor
    ) -> list[Tensor]:
        weights = [weight.clone() for weight in weights]
        for batch in zip(inputs.unbind(1), targets.unbind(1), strict=True):
            for weight, gradient in zip(weights, self.gradients(weights, *batch), strict=True):
                weight.addcmul_(gradient, per_copy(lr, gradient), value=-1)
        return weights
