"""A fully connected layer, with what follows it."""

from __future__ import annotations

from typing import Literal

from oml_runner import nn
from oml_runner.core.lazy import torch
from oml_runner.core.seeds import SeedKey
from oml_runner.core.settings import Count
from oml_runner.layers.base import Layer, LayerSummary, TensorSpec
from oml_runner.nn.init import Init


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

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        has_norm = self.norm != "none"
        linear = torch.nn.Linear(inputs.size, self.width, bias=not has_norm)
        norm = torch.nn.BatchNorm1d(self.width, affine=self.norm == "batch") if has_norm else None
        return nn.Block(linear, norm, self.activation == "relu").drawn(init, seed_key)
