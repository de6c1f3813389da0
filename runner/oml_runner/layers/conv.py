"""The layers that slide a window over an image: convolution and pooling."""

from __future__ import annotations

from typing import Literal

from oml_runner import nn
from oml_runner.core.errors import InputError
from oml_runner.core.lazy import torch
from oml_runner.core.seeds import SeedKey
from oml_runner.core.settings import Count, Natural
from oml_runner.layers.base import Layer, LayerSummary, TensorSpec
from oml_runner.nn.init import Init


def image_sides(
    inputs: TensorSpec, kernel: int = 1, stride: int = 1, padding: int = 0, pool: int = 1
) -> tuple[int, int]:
    """Return the rows and columns of a window's positions. Raise if `pool` would leave none."""
    if len(inputs.shape) != 3:
        found = f"its input has the shape {list(inputs.shape)}"
        raise InputError(f"this layer needs an image [channel, row, column], but {found}")
    rows, columns = ((side + 2 * padding - kernel) // stride + 1 for side in inputs.shape[1:])
    if min(rows, columns) // pool < 1:
        found = f"this layer shrinks its {inputs.shape[1]}×{inputs.shape[2]} input to nothing"
        raise InputError(f"{found}. Raise dataset.image_size, add padding, or lower a stride")
    return rows, columns


class Conv(Layer):
    """A convolution, then normalisation, activation and pooling."""

    kind: Literal["conv"]
    channels: Count
    """Output channels."""
    kernel: Count = 3
    """Side of the kernel."""
    stride: Count = 1
    """Step between its positions."""
    padding: Natural = 0
    """Zeros added on each side."""
    norm: Literal["none", "batch", "instance"] = "none"
    """Normalise each channel over the batch, or within each image."""
    activation: Literal["relu", "none"] = "relu"
    """The non-linearity."""
    pool: Count = 1
    """Side of the max-pooling window. 1 means no pooling."""
    residual: bool = False
    """Add the layer's input before the activation. The shapes must agree."""

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        rows, columns = image_sides(inputs, self.kernel, self.stride, self.padding, self.pool)
        if self.residual and (self.channels, rows, columns) != inputs.shape:
            raise InputError("a residual layer must keep its input's channels and size")
        if self.norm == "instance" and rows * columns == 1:
            raise InputError("instance normalisation needs more than one pixel")
        output = TensorSpec((self.channels, rows // self.pool, columns // self.pool))
        weights = inputs.shape[0] * self.kernel**2 * self.channels
        return LayerSummary(output, weights, weights * rows * columns, self.norm == "batch")

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        # A bias before a normalisation would only be subtracted again.
        sizes = (inputs.shape[0], self.channels, self.kernel, self.stride, self.padding)
        convolution = torch.nn.Conv2d(*sizes, bias=self.norm == "none")
        norm: torch.nn.Module | None = None
        if self.norm == "batch":
            norm = torch.nn.BatchNorm2d(self.channels)
        elif self.norm == "instance":
            norm = torch.nn.GroupNorm(self.channels, self.channels)
        block = nn.Block(convolution, norm, self.activation == "relu", self.pool, self.residual)
        return block.drawn(init, seed_key)


class MaxPool(Layer):
    """The largest value in each window. Unlike a convolution's `pool`, the windows may overlap."""

    kind: Literal["max_pool"]
    kernel: Count = 3
    """Side of the window."""
    stride: Count = 2
    """Step between its positions."""
    padding: Natural = 1
    """Padding on each side, at most half the window."""

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        if 2 * self.padding > self.kernel:
            raise InputError("its padding can be at most half its kernel")
        sides = image_sides(inputs, self.kernel, self.stride, self.padding)
        return LayerSummary(TensorSpec((inputs.shape[0], *sides)), 0, 0, batch_norm=False)

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        return torch.nn.MaxPool2d(self.kernel, self.stride, self.padding)


class GlobalPool(Layer):
    """Each channel's mean over the image."""

    kind: Literal["global_pool"]

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        image_sides(inputs)
        return LayerSummary(TensorSpec((inputs.shape[0], 1, 1)), 0, 0, batch_norm=False)

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        return nn.ChannelMeans()
