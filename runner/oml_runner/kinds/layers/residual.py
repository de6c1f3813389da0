"""The residual blocks of ResNet-12 and ResNet-18."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from oml_runner.kinds.layers.base import Init, Layer, LayerSummary, TensorSpec, summaries
from oml_runner.kinds.layers.conv import Conv
from oml_runner.kinds.section import Count

if TYPE_CHECKING:
    from torch import nn

    from oml_runner.learning.randomness import Purpose


class Residual(Layer):
    """3×3 convolutions beside a shortcut, which is a 1×1 convolution if the shape changes."""

    kind: Literal["residual"]
    channels: Count
    """Output channels."""
    convolutions: Literal[2, 3] = 2
    """2 as in ResNet-18, or 3 as in ResNet-12."""
    stride: Count = 1
    """Of the first convolution and the shortcut."""
    norm: Literal["none", "batch", "instance"] = "batch"
    """After each convolution."""
    activation: Literal["relu", "leaky_relu"] = "relu"
    """After each convolution but the last, and after the sum. The leaky one's slope is 0.1."""
    pool: Count = 1
    """Side of the max-pooling window. 1 means no pooling."""

    def _convolution(self, kernel: int, stride: int = 1, pool: int = 1) -> Conv:
        sizes = {"kernel": kernel, "stride": stride, "padding": kernel // 2, "pool": pool}
        fixed = {"kind": "conv", "channels": self.channels, "norm": self.norm, "activation": "none"}
        return Conv.model_validate(fixed | sizes)

    def _body(self, pool: int = 1) -> list[Conv]:
        middle = [self._convolution(3)] * (self.convolutions - 2)
        return [self._convolution(3, self.stride), *middle, self._convolution(3, pool=pool)]

    def _shortcut(self, inputs: TensorSpec) -> list[Conv]:
        same = (inputs.shape[0], self.stride) == (self.channels, 1)
        return [] if same else [self._convolution(1, self.stride)]

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        body = list(summaries(self._body(self.pool), inputs))
        parts = [*body, *summaries(self._shortcut(inputs), inputs)]
        weights, products = sum(p.weights for p in parts), sum(p.products or 0 for p in parts)
        return LayerSummary(body[-1].output, weights, products, self.norm == "batch")

    def build(self, inputs: TensorSpec, init: Init, purpose: Purpose) -> nn.Module:
        from oml_runner.learning.encoders.blocks import ResidualBlock
        from oml_runner.learning.encoders.network import build_layers

        body = build_layers(self._body(), inputs, init, purpose, "body")
        shortcut = build_layers(self._shortcut(inputs), inputs, init, purpose, "shortcut")
        return ResidualBlock(
            body, shortcut, 0.1 if self.activation == "leaky_relu" else 0, self.pool
        )
