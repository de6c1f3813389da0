"""SGD on a ReLU head with hidden layers, in place, with its adjoint written by hand.

The adjoint goes back through the steps, and undoes each update as it goes, so no step's weights are
stored. A layer's bias is the last column of its matrix, and its input ends in a 1. The shapes are
those of `head_sgd`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from oml_runner.nn.criteria import Criterion, SquaredError


def descend(
    weights: Sequence[Tensor], inputs: Tensor, targets: Tensor, rate: Tensor, criterion: Criterion
) -> list[Tensor]:
    """Return the weights after the steps. `rate` [copy, 1, 1] is that of a single sample."""
    matrices = map(with_bias, weights[::2], weights[1::2])
    if regression := isinstance(criterion, SquaredError):
        rate = 2 / weights[-1].shape[1] * rate
    ends = _Descent.apply(inputs, targets, rate, regression, *matrices)  # type: ignore[no-untyped-call]
    return [part for end in ends for part in (end[..., :-1], end[..., -1])]


def with_bias(matrix: Tensor, bias: Tensor) -> Tensor:
    return torch.cat([matrix, bias[..., None]], 2)


def where_active(gradient: Tensor, activations: Tensor, out: Tensor) -> Tensor:
    """Pass a gradient back through the ReLU that gave these activations."""
    masked: Tensor = torch.ops.aten.threshold_backward(gradient, activations, 0, grad_input=out)
    return masked


class _Descent(torch.autograd.Function):
    """Each step adds `updateᵀ seen` to every layer, where `seen` is its input, and `update` is
    minus the rate times the loss gradient at its output."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, targets: Tensor, rate: Tensor, regression: bool, *starts: Tensor
    ) -> tuple[Tensor, ...]:
        matrices = [start.clone() for start in starts]
        inputs, targets = inputs.transpose(0, 1), targets.transpose(0, 1)
        rows = inputs.shape[:3]
        targets = targets.reshape(*rows, -1)
        # Everything that is kept is [step, copy, sample, unit].
        seen = [inputs.new_ones(*rows, matrix.shape[2]) for matrix in matrices]
        seen[0][..., :-1] = inputs
        updates = [inputs.new_empty(*rows, matrix.shape[1]) for matrix in matrices]
        predictions = torch.empty_like(updates[-1])
        # The last update is `rate * (wanted - prediction)`, whose first term is known beforehand.
        if regression:
            torch.mul(targets, rate, out=updates[-1])
        else:
            updates[-1].zero_().scatter_(3, targets, rate.expand_as(targets))

        transposed, unbiased = [m.mT for m in matrices], [m[..., :-1] for m in matrices]
        active = [layer[..., :-1] for layer in seen]
        for ins, relus, ups, (prediction,) in _steps(seen, active, updates, [predictions]):
            for layer in range(len(matrices) - 1):
                torch.clamp_min(torch.bmm(ins[layer], transposed[layer]), 0, out=relus[layer + 1])
            if regression:
                torch.bmm(ins[-1], transposed[-1], out=prediction)
            else:
                torch.softmax(torch.bmm(ins[-1], transposed[-1]), 2, out=prediction)
            ups[-1].addcmul_(prediction, rate, value=-1)
            for layer in range(len(matrices) - 1, 0, -1):
                where_active(torch.bmm(ups[layer], unbiased[layer]), relus[layer], ups[layer - 1])
            for matrix, update, layer_inputs in zip(matrices, ups, ins, strict=True):
                matrix.baddbmm_(update.mT, layer_inputs)
        ctx.regression = regression
        ctx.save_for_backward(rate, predictions, *matrices, *seen, *updates)
        return tuple(matrices)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        rate, predictions, *saved = ctx.saved_tensors
        depth, minus_rate = len(incoming), -rate
        ends, seen, updates = saved[:depth], saved[depth:-depth], saved[-depth:]
        matrices = [end.clone() for end in ends]
        adjoints = [part.clone(memory_format=torch.contiguous_format) for part in incoming]
        unbiased, unbiased_adjoints = ([m[..., :-1] for m in ms] for ms in (matrices, adjoints))
        active = [layer[..., :-1] for layer in seen]
        # This is laid out as the inputs are, so that it needs no copy on its way to the encoder.
        at_inputs = active[0].new_empty(active[0].transpose(0, 1).shape)
        at_log_rate = torch.zeros_like(updates[-1][0]) if ctx.needs_input_grad[2] else None
        steps = _steps(seen, active, updates, [predictions, at_inputs.transpose(0, 1)])
        for ins, relus, ups, (prediction, at_step_inputs) in reversed(steps):
            for matrix, update, layer_inputs in zip(matrices, ups, ins, strict=True):
                matrix.baddbmm_(update.mT, layer_inputs, alpha=-1)
            # A layer's update entered its own matrix, and the update of the layer below.
            at_updates = [torch.bmm(ins[0], adjoints[0].mT)]
            for layer in range(1, depth):
                below = where_active(at_updates[-1], relus[layer], at_updates[-1])
                own = torch.bmm(ins[layer], adjoints[layer].mT)
                at_updates.append(own.baddbmm_(below, unbiased[layer].mT))
            if at_log_rate is not None:  # The rate is a factor of the last layer's update.
                at_log_rate.addcmul_(at_updates[-1], ups[-1])
            at_outputs = at_updates[-1].mul_(minus_rate)
            if not ctx.regression:
                at_outputs.mul_(prediction).addcmul_(prediction, at_outputs.sum(2, True), value=-1)
            # A layer's input entered its output, and the update of its matrix.
            for layer in reversed(range(depth)):
                out = None if layer else at_step_inputs
                at_seen = torch.bmm(at_outputs, unbiased[layer], out=out)
                at_seen.baddbmm_(ups[layer], unbiased_adjoints[layer])
                adjoints[layer].baddbmm_(at_outputs.mT, ins[layer])
                if layer:
                    unbiased_adjoints[layer].baddbmm_(ups[layer].mT, at_updates[layer - 1])
                    at_outputs = where_active(at_seen, relus[layer], at_seen)
        at_rate = None if at_log_rate is None else at_log_rate.sum_to_size(rate.shape) / rate
        return at_inputs, None, at_rate, None, *adjoints


def _steps(*groups: Sequence[Tensor]) -> list[tuple[tuple[Tensor, ...], ...]]:
    """Return, for each step, its part of every tensor of every group."""
    by_step = (zip(*(tensor.unbind() for tensor in group), strict=True) for group in groups)
    return list(zip(*by_step, strict=True))
