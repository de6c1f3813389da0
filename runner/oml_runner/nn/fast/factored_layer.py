"""A linear layer that takes differentiable SGD steps without ever rewriting its matrix.

After some steps the layer is `W + Σ u_i a_iᵀ`, as in `head_sgd` but for the sign. Here each input
`a_i` depends on the steps before it, so the caller runs the loop.
"""

from typing import Any

import torch
from torch import Tensor, nn


class FactoredLayer:
    """Takes each of its steps through `outputs` and `descend`, and then `finish`."""

    def __init__(self, start: nn.Linear, steps: int, samples: int) -> None:
        self._start, self._matrix = start, start.weight.detach()
        self._inputs = self._matrix.new_empty(0, start.in_features)
        self._updates = self._matrix.new_empty(0, start.out_features)
        self._one = self._matrix.new_ones(())
        self._operands: dict[str, Tensor] = {}
        at_outputs, at_inputs = _DeferredGradient.apply(  # type: ignore[no-untyped-call]
            start.weight, steps * samples, self._operands
        )
        self._biases = iter((at_outputs + start.bias).split(samples))
        self._zeros = iter(at_inputs.split(samples))

    def outputs(self, inputs: Tensor) -> Tensor:
        return self._changed(torch.addmm(next(self._biases), inputs, self._matrix.T), inputs)

    def descend(self, inputs: Tensor, updates: Tensor) -> Tensor:
        """`updates` are minus the rate times the loss gradient at the outputs. It returns the same
        at the inputs."""
        start = torch.addmm(next(self._zeros), updates, self._matrix)
        at_inputs = torch.addmm(start, updates @ self._updates.T, self._inputs)
        self._inputs = torch.cat([self._inputs, inputs])
        self._updates = torch.cat([self._updates, updates])
        return at_inputs

    def finish(self, queries: Tensor) -> Tensor:
        """The outputs on `queries`, after all the steps."""
        self._operands.update(inputs=self._inputs.detach(), updates=self._updates.detach())
        return self._changed(self._start(queries), queries)

    def _changed(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        return torch.addmm(outputs, torch.addmm(self._one, inputs, self._inputs.T), self._updates)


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
        left = torch.cat([at_outputs, ctx.operands["updates"]])
        return left.T @ torch.cat([ctx.operands["inputs"], at_inputs]), None, None
