"""Matrix products for compiled loops, which skip the zeros of the left factor.

A row of the product is a weighted sum of the right factor's rows. Those are taken 64 at a time,
so that they stay in the core's nearest cache, and one word's bits say which weights aren't zero.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from oml_runner.nn.fast.compiling import FAST_MATH, Array, compiled
from oml_runner.nn.fast.strips import VECTOR

_ROWS = 64

_inlined = compiled(fastmath=FAST_MATH, error_model="numpy", inline="always")


def _add_rows_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """Do `total[row, strip] += left[row, k] * right[k, strip]` for k = `first` + each set bit.

    This is written for LLVM itself, because numba would store the sum after every term.
    """
    row, column, first, bits = arguments[3:7]
    number = context.get_value_type(signature.args[0].dtype)
    vector, count = ir.VectorType(number, VECTOR), signature.args[7].literal_value // VECTOR
    alignment = context.get_abi_sizeof(number)

    def pointer(argument: int, *indices: Any) -> Any:
        kind = signature.args[argument]
        array = context.make_array(kind)(context, builder, arguments[argument])
        return cgutils.get_item_pointer(context, builder, kind, array, indices)

    def strip(argument: int, row: Any) -> list[Any]:
        start = builder.bitcast(pointer(argument, row, column), vector.as_pointer())
        return [builder.gep(start, [row.type(n)]) for n in range(count)]

    # LLVM keeps such variables in registers.
    targets, unread = strip(0, row), cgutils.alloca_once_value(builder, bits)
    sums = [cgutils.alloca_once_value(builder, builder.load(t, align=alignment)) for t in targets]
    loop, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    bits = builder.load(unread)
    k = builder.add(first, builder.cttz(bits, cgutils.true_bit))
    weight = builder.insert_element(vector(None), builder.load(pointer(1, row, k)), k.type(0))
    weight = builder.shuffle_vector(weight, weight, ir.VectorType(ir.IntType(32), VECTOR)(None))
    for total, source in zip(sums, strip(2, k), strict=True):
        term = builder.fmul(weight, builder.load(source, align=alignment), flags=["contract"])
        builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    builder.store(bits := builder.and_(bits, builder.sub(bits, bits.type(1))), unread)
    builder.cbranch(cgutils.is_true(builder, bits), loop, after)
    builder.position_at_end(after)
    for total, target in zip(sums, targets, strict=True):
        builder.store(builder.load(total), target, align=alignment)


def _add_rows_types(
    context: Any,
    total: Any,
    left: Any,
    right: Any,
    row: Any,
    column: Any,
    first: Any,
    bits: Any,
    strip: Any,
) -> Any:
    return types.void(total, left, right, *[types.intp] * 3, types.uint64, strip), _add_rows_code


_add_rows = intrinsic(prefer_literal=True)(_add_rows_types)


@_inlined
def _add_block(
    total: Array, left: Array, right: Array, first: int, bits: Array, strip: int
) -> None:
    for column in range(0, total.shape[1], strip):
        for row in range(len(total)):
            if bits[row]:
                _add_rows(total, left, right, row, column, first, bits[row], strip)


@_inlined
def add_product(total: Array, sparse: Array, matrix: Array, strip: int) -> None:
    """Do `total += sparse @ matrix`."""
    bits = np.empty(len(total), np.uint64)
    for first in range(0, len(matrix), _ROWS):
        count = min(_ROWS, len(matrix) - first)
        for row in range(len(total)):
            word = np.uint64(0)
            for k in range(np.uint64(count)):
                word |= np.uint64(sparse[row, np.uint64(first) + k] != 0) << k
            bits[row] = word
        _add_block(total, sparse, matrix, first, bits, strip)


@_inlined
def add_transposed_product(total: Array, sparse: Array, matrix: Array, strip: int) -> None:
    """Do `total += sparse.T @ matrix`."""
    for first in range(0, len(matrix), _ROWS):
        bits = np.zeros(len(total), np.uint64)
        for k in range(min(_ROWS, len(matrix) - first)):
            bit = np.uint64(1) << np.uint64(k)
            for row in range(len(total)):
                bits[row] |= bit if sparse[first + k, row] != 0 else np.uint64(0)
        _add_block(total, sparse.T, matrix, first, bits, strip)
