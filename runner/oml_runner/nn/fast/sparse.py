"""SGD on dense layers that skips the zeros of the inputs, such as a digit's black pixels.

The first matrix is stored input by input, so a sample reads and changes only the rows of its
nonzero inputs. The loops are compiled for the width of those rows, which lets them be unrolled.
They index their arrays, because numba takes what an iterator yields to be strided, and slow.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from oml_runner.nn.fast.compiling import FAST_MATH, Array, compiled
from oml_runner.nn.passes import DensePass

_fast = compiled(fastmath=FAST_MATH, error_model="numpy")
_inlined = compiled(fastmath=FAST_MATH, error_model="numpy", inline="always")


@_inlined
def _list_nonzero(sample: Array, places: Array) -> int:
    """Write the places of the values that aren't zero, and return their number."""
    count, flags = np.uint64(0), sample != 0
    for place in range(len(sample)):
        # Without a branch, the processor has nothing to guess wrong.
        places[count] = place
        count += np.uint64(flags[place])
    return int(count)


@_inlined
def _add_product(total: Array, matrix: Array, sample: Array, places: Array, width: int) -> None:
    """Add `sample @ matrix` to `total`. Taking four rows at once saves writing to it."""
    whole = len(places) - len(places) % 4
    for n in range(0, whole, 4):
        a, b, c, d = places[n], places[n + 1], places[n + 2], places[n + 3]
        of_a, of_b, of_c, of_d = sample[a], sample[b], sample[c], sample[d]
        for j in range(width):
            first = of_a * matrix[a, j] + of_b * matrix[b, j]
            total[j] += first + of_c * matrix[c, j] + of_d * matrix[d, j]
    for row in places[whole:]:
        value = sample[row]
        for j in range(width):
            total[j] += value * matrix[row, j]


@_inlined
def _add_outer(update: Array, matrix: Array, sample: Array, places: Array, width: int) -> None:
    """Add the outer product of `sample` and `update` to `matrix`."""
    for row in places:
        value = sample[row]
        for j in range(width):
            matrix[row, j] += value * update[j]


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
def _descent(width: int) -> Callable[..., None]:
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
        batch = inputs.shape[1]
        places, counts = np.empty(inputs.shape[1:], np.uint32), np.empty(batch, np.int64)
        for step in range(len(inputs)):
            samples, units = inputs[step], np.zeros((batch, width), inputs.dtype)
            _add_to_each(units, bias)
            for n in range(batch):
                counts[n] = _list_nonzero(samples[n], places[n])
                _add_product(units[n], matrix, samples[n], places[n, : counts[n]], width)
            updates = _step_above(
                units[:, : len(bias)].copy(), matrices, biases, labels[step], rate
            )
            for n in range(batch):
                for j in range(len(bias)):
                    units[n, j] = updates[n, j]
                    bias[j] += updates[n, j]
                _add_outer(units[n], matrix, samples[n], places[n, : counts[n]], width)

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
        _descent(first.shape[2])(first[copy], bias[copy], *own, *steps, rate)


@functools.cache
def _first_layer(width: int) -> Callable[[Array, Array, Array, bool], None]:
    @_fast
    def kernel(units: Array, matrix: Array, inputs: Array, is_update: bool) -> None:
        places = np.empty(inputs.shape[1], np.uint32)
        for n in range(len(inputs)):
            nonzero = places[: _list_nonzero(inputs[n], places)]
            if is_update:
                _add_outer(units[n], matrix, inputs[n], nonzero, width)
            else:
                _add_product(units[n], matrix, inputs[n], nonzero, width)

    return kernel


class SparsePass(DensePass):
    """One step with any loss."""

    def _first_layer(self, inputs: Tensor) -> Tensor:
        bias = self.weights[1][:, None].expand(-1, inputs.shape[1], -1)
        return self._through(bias, inputs, is_update=False).contiguous()

    def _add_outer(self, layer: int, update: Tensor, seen: Tensor) -> None:
        if layer:
            super()._add_outer(layer, update, seen)
        else:
            self._through(update, seen, is_update=True)

    def _through(self, units: Tensor, inputs: Tensor, *, is_update: bool) -> Tensor:
        matrices, width = _padded(self.weights[0]), units.shape[2]
        units = F.pad(units, (0, matrices.shape[2] - width)).contiguous()
        for of_copy in zip(units.numpy(), matrices, inputs.numpy(), strict=True):
            _first_layer(matrices.shape[2])(*of_copy, is_update)
        return units[..., :width]
