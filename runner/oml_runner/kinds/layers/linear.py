"""A fully connected layer, with what follows it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from oml_runner.kinds.layers.base import Init, Layer, LayerSummary, TensorSpec
from oml_runner.kinds.section import Count

if TYPE_CHECKING:
    from torch import nn

    from oml_runner.learning.randomness import Purpose


class Linear(Layer):
    """A fully connected layer on the flattened input, then normalisation and activation."""

    kind: Literal["linear"]
    width: Count
    """Output units."""
    norm: Literal["none", "batch", "standardise"] = "none"
    """Batch normalisation, with its learned scale and shift or (`standardise`) without."""
    activation: Literal["relu", "none"] = "relu"
    """The non-linearity."""

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        weights = inputs.size * self.width
        return LayerSummary(TensorSpec((self.width,)), weights, weights, self.norm != "none")

    def build(self, inputs: TensorSpec, init: Init, purpose: Purpose) -> nn.Module:
        from torch import nn

        from oml_runner.learning.encoders.blocks import Block

        plain = self.norm == "none"
        norm = None if plain else nn.BatchNorm1d(self.width, affine=self.norm == "batch")
        block = Block(nn.Linear(inputs.size, self.width, plain), norm, self.activation == "relu")
        return block.drawn(init, purpose)
