"""The step-by-step cores of SGD on a linear head, with their adjoints written by hand.

Each adjoint is its own recurrence run backwards, so no graph is built for the steps. Every tensor
leads with a dimension of independent copies.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def softmaxes(logits: Tensor, influence: Tensor, batch: int) -> Tensor:
    """Solve `P = softmax(logits - influence @ P)`, where only earlier batches have influence."""
    solved: Tensor = _Softmaxes.apply(logits, influence, batch)  # type: ignore[no-untyped-call]
    return solved


class _Softmaxes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, influence: Tensor, batch: int) -> Tensor:
        # Rows still to come are zeros, which cost less to multiply than to slice away.
        solved = torch.zeros_like(logits)
        for own, weights, result in _steps(batch, logits, influence, solved):
            current = torch.baddbmm(own, weights, solved, alpha=-1)
            if result.is_contiguous():  # softmax can't write to the rows of several copies.
                torch.softmax(current, 2, out=result)
            else:
                result.copy_(current.softmax(2))
        ctx.save_for_backward(solved, influence)
        ctx.batch = batch
        return solved

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, Tensor, None]:
        solved, influence = ctx.saved_tensors
        adjoint = torch.zeros_like(solved)
        steps = _steps(ctx.batch, incoming, influence.mT.contiguous(), solved, adjoint)
        for own, weights, probabilities, result in reversed(steps):
            # The softmax's adjoint is p * g - p * sum(p * g).
            weighted = torch.baddbmm(own, weights, adjoint, alpha=-1).mul_(probabilities)
            torch.addcmul(weighted, probabilities, weighted.sum(2, True), value=-1, out=result)
        return adjoint, -torch.bmm(adjoint, solved.mT), None


def _steps(batch: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    sizes = [batch] * (tensors[0].shape[1] // batch)
    return list(zip(*(tensor.split_with_sizes(sizes, 1) for tensor in tensors), strict=True))


def least_mean_squares(start: Tensor, inputs: Tensor, targets: Tensor, rate: Tensor) -> Tensor:
    """Return the weights [copy, 1, feature + 1] after `w -= rate * (A w - y) A` on each batch.

    `inputs` are [copy, step, batch, feature], `targets` [copy, step, batch], `rate` [copy, 1, 1].
    """
    end: Tensor = _LeastMeanSquares.apply(start, inputs, targets, rate)  # type: ignore[no-untyped-call]
    return end


class _LeastMeanSquares(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, start: Tensor, inputs: Tensor, targets: Tensor, rate: Tensor) -> Tensor:
        # With the rate's root in both the rows and the targets, a step is two bare products.
        root = rate.sqrt()[..., None]
        rows = inputs.new_empty(*inputs.shape[:-1], inputs.shape[-1] + 1)
        torch.mul(inputs, root, out=rows[..., :-1])
        rows[..., -1:] = root
        weights, residuals = _sweep(start, rows.unbind(1), (targets[:, :, None] * root).unbind(1))
        ctx.save_for_backward(rows, root, torch.cat(weights[:-1], 1), torch.cat(residuals, 1))
        return weights[-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, Tensor, None, None]:
        rows, root, weights, residuals = ctx.saved_tensors
        zeros = torch.zeros_like(residuals)[:, :, None].unbind(1)
        adjoints, adjoint_residuals = _sweep(incoming, rows.unbind(1)[::-1], zeros)
        # Each batch entered its step twice: in the residual, and as the update's direction.
        by_row = torch.stack([residuals, torch.cat(adjoint_residuals[::-1], 1)], 3)
        by_feature = torch.stack([torch.cat(adjoints[-2::-1], 1), weights], 2)
        return adjoints[-1], (-root * by_row) @ by_feature[..., :-1], None, None


def _sweep(
    start: Tensor, batches: Sequence[Tensor], targets: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the weights before each step and after the last, and each step's residuals."""
    weights, residuals = [start], []
    for rows, wanted in zip(batches, targets, strict=True):
        residuals.append(torch.baddbmm(wanted, weights[-1], rows.mT, beta=-1))
        weights.append(torch.baddbmm(weights[-1], residuals[-1], rows, alpha=-1))
    return weights, residuals
