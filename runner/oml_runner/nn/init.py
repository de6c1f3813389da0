"""The ways to draw a layer's starting weights. Planning imports this, so torch loads lazily."""

from __future__ import annotations

import math
from typing import Literal

from oml_runner.core.lazy import torch

Init = Literal["kaiming", "torch", "xavier"]


def draw(
    matrix: torch.Tensor, bias: torch.Tensor | None, init: Init, generator: torch.Generator
) -> None:
    """Give a layer fresh random values, in place."""
    fan_in = matrix[0].numel()
    if init == "torch":
        for tensor in (matrix,) if bias is None else (matrix, bias):
            torch.nn.init.uniform_(tensor, -(fan_in**-0.5), fan_in**-0.5, generator=generator)
        return
    if init == "kaiming":
        torch.nn.init.normal_(matrix, std=math.sqrt(2 / fan_in), generator=generator)
    else:
        torch.nn.init.xavier_uniform_(matrix, generator=generator)
    if bias is not None:
        torch.nn.init.zeros_(bias)
