"""How a matrix is laid out for `sparse_products`. Knowing that needs no compiler."""

import torch.nn.functional as F
from torch import Tensor

VECTOR = 8
_MOST_COLUMNS = 13 * VECTOR
"""A wider sum wouldn't fit in the registers of a processor that has sixteen."""


def strip_width(columns: int) -> int:
    """Return how many of a matrix's columns are summed at once: a whole number of vectors."""
    strips = -(-columns // _MOST_COLUMNS)
    return -(-columns // (strips * VECTOR)) * VECTOR


def in_whole_strips(matrix: Tensor) -> Tensor:
    """Return a copy with spare columns of zeros, which fill its last strip."""
    columns = matrix.shape[-1]
    return F.pad(matrix, (0, -columns % strip_width(columns))).contiguous()
