"""Wide 3×3 convolutions on a CPU, by the minimal filtering of Winograd (Lavin & Gray 2016).

A convolution multiplies polynomials, which takes one product for each point at which they are
evaluated. So a tile of 6×6 outputs needs 8×8 products of matrices, where its windows have 6×6×9.
A GPU's library does this by itself.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_POINTS = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0)
"""Infinity is one more. With further points, the rounding would grow."""
_SPAN = len(_POINTS) + 1
_TILE = _SPAN - 2
_FEWEST_CHANNELS = 128
_FEWEST_TILES = 128
"""With fewer in a batch, mapping the kernels takes as long as the tiles save."""
_LARGEST_SHARE = 0.55
"""Of the plain convolution's products. The tiles also have to be moved about."""

_is_allowed = ContextVar("winograd", default=False)


@contextmanager
def allowed() -> Iterator[None]:
    """Let convolutions take this path, which rounds exact zeros to tiny numbers of either sign.

    That does no harm in training, but would spoil a count of the active features.
    """
    token = _is_allowed.set(True)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def pays(conv: nn.Conv2d, images: Tensor) -> bool:
    """Tell whether this path is allowed, and clearly faster for these images."""
    channels = min(conv.in_channels, conv.out_channels)
    is_plain = conv.kernel_size == (3, 3) and conv.stride == (1, 1) and images.is_cpu
    if channels < _FEWEST_CHANNELS or not is_plain or torch.compiler.is_compiling():
        return False
    rows, columns = (side + 2 * int(conv.padding[0]) - 2 for side in images.shape[2:])
    tiles = math.ceil(rows / _TILE) * math.ceil(columns / _TILE)
    products = tiles * _SPAN**2 * (1 + (rows + columns) / channels)
    is_cheap = products <= _LARGEST_SHARE * 9 * rows * columns
    return is_cheap and len(images) * tiles >= _FEWEST_TILES and _is_allowed.get()


def convolve(conv: nn.Conv2d, images: Tensor) -> Tensor:
    """Return `conv(images)`, from operations that torch can differentiate any number of times."""
    (count, channels, *sides), padding = images.shape, int(conv.padding[0])
    (read_rows, write_rows), (read_columns, write_columns) = (
        _along(side, padding, images.dtype) for side in sides
    )
    evaluate = _powers(3).to(images)
    kernels = torch.kron(evaluate, evaluate) @ conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
    points = _times(read_rows, images.permute(0, 2, 3, 1).flatten(2))
    points = _times(read_columns, points.view(-1, sides[1], channels))
    # From [image, point, tile, point, tile, channel], the points come first, and then go back.
    tiles = len(read_rows) // _SPAN, len(read_columns) // _SPAN
    points = points.view(count, _SPAN, tiles[0], _SPAN, tiles[1], -1).permute(1, 3, 0, 2, 4, 5)
    points = points.reshape(_SPAN**2, -1, channels) @ kernels.view(_SPAN**2, channels, -1)
    points = points.view(_SPAN, _SPAN, count, *tiles, -1).permute(2, 0, 3, 1, 4, 5)
    outputs = _times(write_columns, points.reshape(-1, len(read_columns), conv.out_channels))
    outputs = _times(write_rows, outputs.view(count, len(read_rows), -1))
    outputs = torch.unflatten(outputs, 2, (-1, conv.out_channels)).permute(0, 3, 1, 2)
    # A new tensor is no view, so a ReLU in place needs no copy for its gradient.
    return outputs.clone() if conv.bias is None else outputs + conv.bias[:, None, None]


def _times(matrix: Tensor, batch: Tensor) -> Tensor:
    # Unlike matmul, this doesn't transpose the batch first.
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)


def _powers(count: int) -> Tensor:
    """Return [point, coefficient], which evaluates a polynomial at each point."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])


@functools.cache
def _along(side: int, padding: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the maps from a line's pixels to each tile's points, and from those to its outputs."""
    outputs = side + 2 * padding - 2
    tiles = math.ceil(outputs / _TILE)
    pixels = F.pad(
        torch.eye(side, dtype=torch.float64), (padding, padding + _TILE * tiles - outputs)
    )
    read = pixels.unfold(1, _SPAN, _TILE) @ torch.linalg.inv(_powers(_SPAN))
    write = torch.kron(torch.eye(tiles, dtype=torch.float64), _powers(_TILE))
    write = write.view(tiles, _SPAN, -1)[..., :outputs].permute(2, 1, 0)
    return read.permute(2, 1, 0).flatten(0, 1).to(dtype), write.flatten(1).to(dtype)
