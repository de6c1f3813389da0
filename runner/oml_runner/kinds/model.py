"""The `[model]` table: an encoder (the paper's RLN) and a head (its TLN)."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from oml_runner.kinds.section import Count, Natural, Section

Shape = tuple[int, ...]


class Conv(Section):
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

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise ValueError("a convolution needs an image, but its input is a flat vector")
        side = (shape[1] + 2 * self.padding - self.kernel) // self.stride + 1
        if side // self.pool < 1:
            raise ValueError(
                f"this layer shrinks its {shape[1]}×{shape[2]} input to nothing. "
                "Raise dataset.image_size, add padding, or lower a stride"
            )
        if self.residual and (self.channels, side, side) != shape:
            raise ValueError("a residual layer must keep its input's channels and size")
        if self.norm == "instance" and side == 1:
            raise ValueError("instance normalisation needs more than one pixel")
        return (self.channels, side // self.pool, side // self.pool)


class Linear(Section):
    """A fully connected layer on the flattened input, then normalisation and activation."""

    kind: Literal["linear"]
    width: Count
    """Output units."""
    norm: Literal["none", "batch", "standardise"] = "none"
    """Batch normalisation, with its learned scale and shift or (`standardise`) without."""
    activation: Literal["relu", "none"] = "relu"
    """The non-linearity."""

    def output_shape(self, shape: Shape) -> Shape:
        return (self.width,)


Layer = Annotated[Conv | Linear, Field(discriminator="kind")]


class Model(Section):
    """The network."""

    encoder: Annotated[list[Layer], Field(min_length=1, max_length=200)]
    """The encoder's layers, first to last."""
    gate: Annotated[list[Layer], Field(max_length=200)] = Field(default=[])
    """ANML's second network. A linear layer and a sigmoid follow it, and multiply the features."""
    unit_length: bool = False
    """Scale each feature vector to length 1."""
    head_widths: Annotated[list[Count], Field(max_length=200)] = Field(default=[])
    """The head's hidden ReLU layers. Empty means a linear head."""
    outputs: Count | Literal["classes"] = "classes"
    """The head's outputs in image pretraining: a number, or one per training class."""
    init: Literal["kaiming", "torch"] = "kaiming"
    """Kaiming normal weights with zero biases, or PyTorch's own smaller uniform start."""

    def features(self, input_shape: Shape) -> int:
        return math.prod(shapes(self.encoder, input_shape)[-1])


def shapes(layers: Sequence[Conv | Linear], input_shape: Shape) -> list[Shape]:
    """The input's shape, then the shape after each layer."""
    found = [input_shape]
    for layer in layers:
        found.append(layer.output_shape(found[-1]))
    return found
