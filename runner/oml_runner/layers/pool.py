"""Pooling on its own."""

from __future__ import annotations

from typing import Literal

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import torch
from oml_runner.core.seeds import SeedKey
from oml_runner.core.settings import Count, Natural
from oml_runner.layers.base import Layer, LayerSummary, TensorSpec
from oml_runner.layers.conv import image_sides
from oml_runner.nn.init import Init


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
        return torch.nn.AdaptiveAvgPool2d(1)
