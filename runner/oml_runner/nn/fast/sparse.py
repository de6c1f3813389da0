"""SGD on dense layers that skips the zeros of the inputs, such as a digit's black pixels.

The first matrix is stored input by input, so a sample reads and changes only the rows of its
nonzero inputs. The loops index their arrays, because numba takes what an iterator yields to be
strided, and slow. Its cache notices changes to this file, but not to those that it imports.
"""

import functools
from collections.abc import Callable

import numpy as np
from torch import Tensor

from oml_runner.nn.fast.compiling import FAST_MATH, Array, compiled
from oml_runner.nn.fast.sparse_products import add_product, add_transposed_product
from oml_runner.nn.fast.strips import in_whole_strips, strip_width
from oml_runner.nn.passes import DensePass

_fast = compiled(fastmath=FAST_MATH, error_model="numpy")
_inlined = compiled(fastmath=FAST_MATH, error_model="numpy", inline="always")


@_fast
def _step_above(
    units: Array, matrices: tuple[Array, ...], biases: tuple[Array, ...], labels: Array, rate: float
) -> Array:
    """Step the layers above the first. Return the update at its outputs, which are `units`."""
    seen = [units][:0]
    for layer in range(len(matrices)):
        seen.append(np.maximum(units, units.dtype.type(0)))
        units = seen[-1] @ matrices[layer]
        _add_to_each(units, biases[layer])
    for n in range(len(units)):
        logits = units[n]
        np.exp(logits - logits.max(), logits)
        logits *= -rate / logits.sum()
        logits[labels[n]] += rate
    for layer in range(len(matrices) - 1, -1, -1):
        matrix, inputs = matrices[layer], seen[layer]
        below = units @ matrix.T
        _add_to_each(matrix.reshape(1, -1), (inputs.T @ units).ravel())
        for n in range(len(below)):
            _add_to_each(biases[layer].reshape(1, -1), units[n])
            for j in range(below.shape[1]):
                below[n, j] = 0 if inputs[n, j] <= 0 else below[n, j]
        units = below
    return units


@_inlined
def _add_to_each(rows: Array, values: Array) -> None:
    """Do `rows += values`, which numba would compile to a slower loop."""
    for n in range(len(rows)):
        for j in range(len(values)):
            rows[n, j] += values[j]


@functools.cache
def _descent(strip: int) -> Callable[..., None]:
    @_fast
    def descend(
        matrix: Array,
        bias: Array,
        matrices: tuple[Array, ...],
        biases: tuple[Array, ...],
        inputs: Array,
        labels: Array,
        rate: float,
    ) -> None:
        for step in range(len(inputs)):
            units = np.zeros((inputs.shape[1], matrix.shape[1]), inputs.dtype)
            _add_to_each(units, bias)
            add_product(units, inputs[step], matrix, strip)
            updates = _step_above(
                units[:, : len(bias)].copy(), matrices, biases, labels[step], rate
            )
            for n in range(len(units)):
                for j in range(len(bias)):
                    units[n, j] = updates[n, j]
                    bias[j] += updates[n, j]
            add_transposed_product(matrix, inputs[step], units, strip)

    return descend


def _padded(matrix: Tensor) -> Array:
    """Return [copy, input, output] with the spare columns that `WideSgdOptimizer` leaves."""
    copies, _, inputs = matrix.shape
    width = matrix.stride(2)
    return matrix.as_strided((copies, inputs, width), (inputs * width, width, 1)).numpy()


def descend(weights: list[Tensor], inputs: Tensor, labels: Tensor, lr: Tensor) -> None:
    """Take a step on the cross-entropy of each batch of `inputs` [copy, step, sample, input]."""
    first, bias = _padded(weights[0]), weights[1].numpy()
    above = [m.mT.numpy() for m in weights[2::2]], [b.numpy() for b in weights[3::2]]
    # One copy takes all its steps before the next, so its weights stay in the core's cache.
    for copy, rate in enumerate((lr / labels.shape[2]).tolist()):
        own = (tuple(array[copy] for array in arrays) for arrays in above)
        steps = (part[copy].contiguous().numpy() for part in (inputs, labels))
        _descent(strip_width(first.shape[2]))(first[copy], bias[copy], *own, *steps, rate)


@functools.cache
def _first_layer(strip: int) -> Callable[[Array, Array, Array, bool], None]:
    @_fast
    def kernel(units: Array, matrix: Array, inputs: Array, is_update: bool) -> None:
        if is_update:
            add_transposed_product(matrix, inputs, units, strip)
        else:
            add_product(units, inputs, matrix, strip)

    return kernel


class SparsePass(DensePass):
    """One step with any loss."""

    def _first_layer(self, inputs: Tensor) -> Tensor:
        bias = self.weights[1][:, None]
        units = in_whole_strips(bias).repeat(1, inputs.shape[1], 1)
        _each_copy(units.numpy(), _padded(self.weights[0]), inputs, is_update=False)
        return units[..., : bias.shape[2]]

    def _outer(self, layer: int, at_layer: Tensor, seen: Tensor) -> Tensor:
        if layer:
            return super()._outer(layer, at_layer, seen)
        units = in_whole_strips(at_layer)
        total = units.new_zeros(len(seen), seen.shape[2], units.shape[2])
        _each_copy(units.numpy(), total.numpy(), seen, is_update=True)
        return total[..., : at_layer.shape[2]].mT

    def _add_outer(self, layer: int, update: Tensor, seen: Tensor) -> None:
        if layer:
            super()._add_outer(layer, update, seen)
        else:
            _each_copy(
                in_whole_strips(update).numpy(), _padded(self.weights[0]), seen, is_update=True
            )


def _each_copy(units: Array, matrices: Array, inputs: Tensor, *, is_update: bool) -> None:
    kernel = _first_layer(strip_width(matrices.shape[2]))
    for own, matrix, samples in zip(units, matrices, inputs.numpy(), strict=True):
        kernel(own, matrix, np.ascontiguousarray(samples), is_update)
