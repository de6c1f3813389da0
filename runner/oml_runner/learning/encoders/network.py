"""Build the network that a `[model]` table describes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oml_runner.kinds.model import Conv, Linear, Model, Shape, shapes
from oml_runner.learning.randomness import torch_generator

Init = Literal["kaiming", "torch"]


class Block(nn.Module):
    """One layer of a spec: a convolution or a linear map, and what follows it."""

    def __init__(self, layer: Conv | Linear, input_shape: Shape) -> None:
        super().__init__()
        self.layer = layer
        self.map: nn.Conv2d | nn.Linear
        self.norm: nn.Module = nn.Identity()
        # A bias before a normalisation would only be subtracted again.
        bias = layer.norm == "none"
        if isinstance(layer, Conv):
            self.map = nn.Conv2d(
                input_shape[0], layer.channels, layer.kernel, layer.stride, layer.padding, bias=bias
            )
            if layer.norm == "batch":
                self.norm = nn.BatchNorm2d(layer.channels)
            elif layer.norm == "instance":
                self.norm = nn.GroupNorm(layer.channels, layer.channels)
        else:
            self.map = nn.Linear(math.prod(input_shape), layer.width, bias=bias)
            if not bias:
                self.norm = nn.BatchNorm1d(layer.width, affine=layer.norm == "batch")

    def forward(self, inputs: Tensor) -> Tensor:
        layer = self.layer
        outputs: Tensor = self.map(inputs.flatten(1) if layer.kind == "linear" else inputs)
        if layer.norm != "none":
            # Under vmap, torch's norms get channels-last inputs wrong, in part without an error.
            outputs = self.norm(outputs if self.training else outputs.contiguous())
        if layer.kind == "conv" and layer.residual:
            outputs = outputs + inputs
        if layer.kind == "conv" and layer.pool > 1:
            # Pooling commutes with ReLU, which then has fewer values to visit.
            outputs = F.max_pool2d(outputs, layer.pool)
        return outputs.relu_() if layer.activation == "relu" else outputs


class Encoder(nn.Module):
    """The paper's RLN: inputs to flat features."""

    def __init__(
        self, layers: Sequence[nn.Module], gate: nn.Module | None = None, unit_length: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.gate = gate
        self.unit_length = unit_length

    def forward(self, inputs: Tensor, gate: Tensor | None = None) -> Tensor:
        """`gate` is the gating network's output on `inputs`, if that is already known."""
        features: Tensor = self.layers(inputs).flatten(1)
        if self.gate is not None:
            features = features * (self.gate(inputs) if gate is None else gate)
        return F.normalize(features) if self.unit_length else features


class Network(nn.Module):
    def __init__(self, encoder: Encoder, widths: Sequence[int], init: Init = "kaiming") -> None:
        """`widths` are those of the features, the head's hidden layers and the outputs."""
        super().__init__()
        self.encoder = encoder
        self.init = init
        self.widths = list(widths)
        self.head = build_head(widths)

    @property
    def output_layer(self) -> nn.Linear:
        layer = self.head[-1]
        assert isinstance(layer, nn.Linear)
        return layer

    def forward(self, inputs: Tensor, gate: Tensor | None = None) -> Tensor:
        outputs: Tensor = self.head(self.encoder(inputs, gate))
        return outputs


def build_head(widths: Sequence[int]) -> nn.Sequential:
    """The paper's TLN: linear layers with ReLU between them."""
    modules = [m for sizes in pairwise(widths) for m in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*modules[:-1])


def build_network(model: Model, input_shape: Shape, outputs: int, seed: int) -> Network:
    features, gate = model.features(input_shape), None
    if model.gate:
        to_features = Linear(kind="linear", width=features, activation="none")
        gate = nn.Sequential(*_blocks([*model.gate, to_features], input_shape), nn.Sigmoid())
    encoder = Encoder(_blocks(model.encoder, input_shape), gate, model.unit_length)
    network = Network(encoder, [features, *model.head_widths, outputs], model.init)
    for name, module in network.named_modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            # A stream per layer, so that arms with different heads start from one encoder.
            draw(module.weight, module.bias, model.init, torch_generator(seed, "weights", name))
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def _blocks(layers: Sequence[Conv | Linear], input_shape: Shape) -> list[Block]:
    return list(map(Block, layers, shapes(layers, input_shape)))


@torch.no_grad()
def draw(matrix: Tensor, bias: Tensor | None, init: Init, generator: torch.Generator) -> None:
    """Give a layer fresh random values, in place."""
    fan_in = matrix[0].numel()
    if init == "kaiming":
        matrix.normal_(std=math.sqrt(2 / fan_in), generator=generator)
        if bias is not None:
            bias.zero_()
    else:
        for tensor in (matrix,) if bias is None else (matrix, bias):
            tensor.uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=generator)
