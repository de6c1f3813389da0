"""A batch on its way through the layers that learn, ready to take a gradient back.

Every tensor leads with a dimension of independent copies. `at_outputs` is the gradient of each
copy's loss with respect to its outputs, so one pass serves any loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from oml_runner.nn.criteria import Criterion
from oml_runner.nn.fast.mlp_sgd import where_active


def per_copy(values: Tensor, like: Tensor) -> Tensor:
    """Shape `values` [copy] to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


class Pass(ABC):
    weights: list[Tensor]
    outputs: Tensor

    @abstractmethod
    def gradients(self, at_outputs: Tensor) -> list[Tensor]:
        """Return the gradient of each weight."""

    def of_mean_loss(
        self, criterion: Criterion, targets: Tensor, counted: Tensor | None = None
    ) -> list[Tensor]:
        """Return the gradients of the mean loss of the `counted` samples, or else of all."""
        at_outputs = criterion.gradient(self.outputs, targets)
        if counted is None:
            return self.gradients(at_outputs / targets.shape[1])
        counted = counted[..., None]
        return self.gradients(at_outputs * counted / counted.sum(1, keepdim=True).clamp(min=1))

    def descend(self, at_outputs: Tensor, lr: Tensor) -> None:
        """Take an SGD step, in place."""
        for weight, gradient in zip(self.weights, self.gradients(at_outputs), strict=True):
            weight.addcmul_(gradient, per_copy(lr, gradient), value=-1)


class ModulePass(Pass):
    """A pass through any function of the weights, by autograd."""

    def __init__(self, weights: list[Tensor], call: Callable[[list[Tensor]], Tensor]) -> None:
        self.weights = weights
        self._leaves = [weight.detach().requires_grad_() for weight in weights]
        with torch.enable_grad():
            self._attached = call(self._leaves)
        self.outputs = self._attached.detach()

    def gradients(self, at_outputs: Tensor) -> list[Tensor]:
        found = torch.autograd.grad(
            self._attached, self._leaves, at_outputs, materialize_grads=True
        )
        return [(g.to_dense() if g.is_sparse else g).contiguous() for g in found]


class DensePass(Pass):
    """A pass through linear layers with ReLU between them, with gradients by hand."""

    def __init__(self, weights: list[Tensor], inputs: Tensor) -> None:
        self.weights, self._seen = weights, [inputs]
        outputs = self._first_layer(inputs)
        for matrix, bias in zip(weights[2::2], weights[3::2], strict=True):
            self._seen.append(outputs.relu_())
            outputs = torch.baddbmm(bias[:, None], outputs, matrix.mT)
        self.outputs = outputs

    def _first_layer(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.weights[1][:, None], inputs, self.weights[0].mT)

    def _backward(self, at_outputs: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each layer's number, the gradient at its outputs and its inputs, from the last."""
        for layer, seen in reversed(list(enumerate(self._seen))):
            # The gradient goes down first, so that the caller may change this layer.
            below = torch.bmm(at_outputs, self.weights[2 * layer]) if layer else at_outputs
            yield layer, at_outputs, seen
            at_outputs = where_active(below, seen, below) if layer else below

    def gradients(self, at_outputs: Tensor) -> list[Tensor]:
        gradients: list[Tensor] = []
        for layer, at_layer, seen in self._backward(at_outputs):
            gradients[:0] = [self._outer(layer, at_layer, seen), at_layer.sum(1)]
        return gradients

    def squared_gradients(self, at_outputs: Tensor) -> list[Tensor]:
        """Return the sum over the samples of the square of each one's gradient."""
        sums: list[Tensor] = []
        for layer, at_layer, seen in self._backward(at_outputs):
            squares = at_layer.square()
            sums[:0] = [self._outer(layer, squares, seen.square()), squares.sum(1)]
        return sums

    def descend(self, at_outputs: Tensor, lr: Tensor) -> None:
        """Add each layer's update straight into its matrix, without storing a gradient."""
        for layer, update, seen in self._backward(at_outputs * -lr[:, None, None]):
            self._add_outer(layer, update, seen)
            self.weights[2 * layer + 1].add_(update.sum(1))

    def _outer(self, layer: int, at_layer: Tensor, seen: Tensor) -> Tensor:
        """Return the sum of the samples' outer products, laid out as the layer's matrix is."""
        product = torch.mul if seen.shape[1] == 1 else torch.matmul
        if self.weights[2 * layer].is_contiguous():
            return product(at_layer.mT, seen)
        return product(seen.mT, at_layer).mT

    def _add_outer(self, layer: int, update: Tensor, seen: Tensor) -> None:
        if (matrix := self.weights[2 * layer]).is_contiguous():
            matrix.baddbmm_(update.mT, seen)
        else:
            matrix.mT.baddbmm_(seen.mT, update)
