"""A linear layer that takes differentiable SGD steps without ever rewriting its matrix.

After some steps the layer is `W - Σ u_i a_iᵀ`, as in `head_sgd`. Here each input `a_i` depends on
the steps before it, so the caller runs the loop.
"""

from typing import Any

import torch
from torch import Tensor, nn


class FactoredLayer:
    """Takes `samples` inputs in all, through `outputs` and `descend` in turn, and then `finish`."""

    def __init__(self, start: nn.Linear, samples: int) -> None:
        self._start, self._matrix = start, start.weight.detach()
        self._inputs = self._matrix.new_empty(0, start.in_features)
        self._slopes = self._updates = self._matrix.new_empty(0, start.out_features)
        self._operands: dict[str, Tensor] = {}
        self._at_outputs, self._at_inputs = _DeferredGradient.apply(  # type: ignore[no-untyped-call]
            start.weight, samples, self._operands
        )

    def outputs(self, inputs: Tensor) -> Tensor:
        start: Tensor = inputs @ self._matrix.T + self._next(self._at_outputs, len(inputs))
        return start + self._start.bias - self._change(inputs)

    def descend(self, inputs: Tensor, slopes: Tensor, lr: float) -> Tensor:
        """Step on the loss gradient at the outputs, and return the gradient at the inputs."""
        start: Tensor = slopes @ self._matrix + self._next(self._at_inputs, len(slopes))
        gradient = start - slopes @ self._updates.T @ self._inputs
        self._inputs = torch.cat([self._inputs, inputs])
        self._slopes = torch.cat([self._slopes, slopes])
        self._updates = torch.cat([self._updates, lr * slopes])
        return gradient

    def finish(self, queries: Tensor) -> Tensor:
        """The outputs on `queries`, after all the steps."""
        self._operands.update(inputs=self._inputs.detach(), slopes=self._slopes.detach())
        outputs: Tensor = self._start(queries) - self._change(queries)
        return outputs

    def _change(self, inputs: Tensor) -> Tensor:
        return (inputs @ self._inputs.T + 1) @ self._updates

    def _next(self, collectors: Tensor, samples: int) -> Tensor:
        return collectors.narrow(0, len(self._inputs), samples)


class _DeferredGradient(torch.autograd.Function):
    """Zeros to add to each product with the detached matrix, which collect the products' gradients.

    The matrix so gets its gradient in one go, where autograd would write it twice for each step.
    """

    @staticmethod
    def forward(
        ctx: Any, matrix: Tensor, samples: int, operands: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        ctx.operands = operands
        outputs, inputs = matrix.shape
        return matrix.new_zeros(samples, outputs), matrix.new_zeros(samples, inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        at_outputs, at_inputs = gradients
        left = torch.cat([at_outputs, ctx.operands["slopes"]])
        return left.T @ torch.cat([ctx.operands["inputs"], at_inputs]), None, None
