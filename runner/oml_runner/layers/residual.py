"""The residual blocks of ResNet-12 and ResNet-18."""

from __future__ import annotations

from typing import Literal

from oml_runner import nn
from oml_runner.core.lazy import torch
from oml_runner.core.seeds import SeedKey
from oml_runner.core.settings import Count
from oml_runner.layers.base import Layer, LayerSummary, TensorSpec, build_layers, summaries
from oml_runner.layers.conv import Conv
from oml_runner.nn.init import Init


class Residual(Layer):
    """3×3 convolutions beside a shortcut, which is a 1×1 convolution if the shape changes."""

    kind: Literal["residual"]
    channels: Count
    """Output channels."""
    convolutions: Literal[2, 3] = 2
    """2 as in ResNet-18, or 3 as in ResNet-12."""
    stride: Count = 1
    """The stride of the first convolution and of the shortcut."""
    norm: Literal["none", "batch", "instance"] = "batch"
    """The normalisation after each convolution."""
    activation: Literal["relu", "leaky_relu"] = "relu"
    """It follows each convolution but the last, and the sum. The leaky one's slope is 0.1."""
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

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        body = build_layers(self._body(), inputs, init, seed_key, "body")
        shortcut = build_layers(self._shortcut(inputs), inputs, init, seed_key, "shortcut")
        leak = 0.1 if self.activation == "leaky_relu" else 0
        return nn.ResidualBlock(body, shortcut, leak, self.pool)
