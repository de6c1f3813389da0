"""Matrix products that skip the zeros of their left factor, such as a digit's black pixels."""

import functools
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from more_itertools import chunked
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from oml_runner.nn.fast.compiling import Array, compiled
from oml_runner.nn.passes import DensePass

_REGISTERS = 14
"""The vector registers that hold sums. Common processors have 16."""


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Add `left @ right` to `total`, for each copy. Only `left` may have any layout."""
    _kernel(total.shape[2])(total.numpy(), left.numpy(), right.numpy())


@functools.cache
def _kernel(width: int) -> Callable[[Array, Array, Array], None]:
    @compiled(error_model="numpy")
    def kernel(totals: Array, lefts: Array, rights: Array) -> None:
        inner = lefts.shape[2]
        starts, factors = np.empty(inner, np.int64), np.empty(inner, lefts.dtype)
        for copy in range(len(totals)):
            for row in range(totals.shape[1]):
                # Without a branch, the processor has nothing to guess wrong.
                count = numba.uint64(0)
                for place in range(inner):
                    factors[count] = factor = lefts[copy, row, place]
                    starts[count] = (copy * inner + place) * width
                    count += numba.uint64(factor != 0)
                if count:
                    _add_rows(totals[copy, row], rights, starts, factors, count, width)

    return kernel


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _add_rows(
    _: Any, total: Any, right: Any, starts: Any, factors: Any, count: Any, width: Any
) -> Any:
    """Add to `total` the first `count` factors, each times the row of `right` at its start.

    The sums stay in the registers, whereas a loop in Python would write them out for each row.
    """
    # The row is cut into vectors of 8 values, and then of 4, 2 and 1.
    whole, rest = divmod(width.literal_value, 8)
    sizes = [8] * whole + [size for size in (4, 2, 1) if rest & size]
    vectors = list(zip(accumulate(sizes, initial=0), sizes, strict=False))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number, (*arrays, count, _) = context.get_value_type(total.dtype), arguments
        sums, rows, starts, factors = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args, arrays, strict=False)
        )

        def pointer(row: Any, column: int, size: int) -> Any:
            place = builder.gep(row, [ir.IntType(64)(column)])
            return builder.bitcast(place, ir.VectorType(number, size).as_pointer())

        for group in chunked(vectors, _REGISTERS):
            places = [pointer(sums, *vector) for vector in group]
            running = [cgutils.alloca_once_value(builder, builder.load(p, align=4)) for p in places]
            with cgutils.for_range(builder, count) as loop:
                start, factor = (
                    builder.load(builder.gep(a, [loop.index])) for a in (starts, factors)
                )
                first = builder.insert_element(
                    ir.VectorType(number, 1)(None), factor, ir.IntType(32)(0)
                )
                for (column, size), held in zip(group, running, strict=True):
                    scale = builder.shuffle_vector(
                        first, first, ir.VectorType(ir.IntType(32), size)(None)
                    )
                    values = builder.load(
                        pointer(builder.gep(rows, [start]), column, size), align=4
                    )
                    term = builder.fmul(scale, values, flags=["contract"])
                    builder.store(builder.fadd(builder.load(held), term, flags=["contract"]), held)
            for place, held in zip(places, running, strict=True):
                builder.store(builder.load(held), place, align=4)

    return numba.void(total, right, starts, factors, count, width), emit


class SparsePass(DensePass):
    """A pass whose inputs are mostly zero. Its first matrix must be stored input by input."""

    def _first_layer(self, inputs: Tensor) -> Tensor:
        outputs = self.weights[1][:, None].repeat(1, inputs.shape[1], 1)
        add_product(outputs, inputs, self.weights[0].mT)
        return outputs

    def _add_outer(self, layer: int, update: Tensor, seen: Tensor) -> None:
        if layer:
            super()._add_outer(layer, update, seen)
        else:
            add_product(self.weights[0].mT, seen.mT, update)
