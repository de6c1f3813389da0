"""The `[model]` table: an encoder (the paper's RLN) and a head (its TLN)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.errors import InputError
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.registry import Registry
from oml_runner.core.settings import Added, ClassesOnly, Count, Settings, Symmetries
from oml_runner.layers.base import Layer, TensorSpec, build_layers, summaries
from oml_runner.layers.linear import Linear
from oml_runner.layers.user_module import ModuleLayer
from oml_runner.nn.init import Init

LAYERS = Registry(Layer, "an nn.Module class, or a function that returns a module", ModuleLayer)
AnyLayer = Annotated[Layer, LAYERS]


class Model(Settings):
    """The network."""

    encoder: Annotated[list[AnyLayer], Field(min_length=1, max_length=200)]
    """The encoder's layers, first to last."""
    gate: Annotated[list[AnyLayer], Field(max_length=200)] = Field(default=[])
    """ANML's second network. A linear layer and a sigmoid follow it, and multiply the features."""
    unit_length: bool = False
    """Scale each feature vector to length 1."""
    views: Annotated[Symmetries, Added(1)] = 1
    """Join the features of [so many turned and mirrored copies](methods.md#views) of each image."""
    head_widths: Annotated[list[Count], Field(max_length=200)] = Field(default=[])
    """The head's hidden ReLU layers. Empty means a linear head."""
    outputs: Annotated[Count | Literal["classes"], ClassesOnly] = "classes"
    """The head's outputs in pretraining on classes: a number, or one per training class."""
    init: Init = "kaiming"
    """Kaiming normal or Xavier uniform weights with zero biases, or PyTorch's own smaller start."""

    def check(self, inputs: TensorSpec) -> Iterator[Mistake]:
        """Yield the first layer that can't take its inputs, and why the views can't be had."""
        for name, layers in (("encoder", self.encoder), ("gate", self.gate)):
            fitting = 0
            try:
                for _ in summaries(layers, inputs):
                    fitting += 1
            except InputError as error:
                yield Mistake(("model", name, fitting), str(error))
        if self.views > 1 and not (len(inputs.shape) == 3 and inputs.shape[1] == inputs.shape[2]):
            why = f"needs square images, but the inputs have the shape {list(inputs.shape)}"
            yield Mistake.at("model.views", why)

    @property
    def needs_raw_inputs(self) -> bool:
        """Whether its later layers can't be run on the stored outputs of its earlier ones."""
        return bool(self.gate) or self.views > 1

    @property
    def fixed_layers(self) -> int:
        """The number of layers up to the last frozen backbone, which can't learn online."""
        return max((n for n, layer in enumerate(self.encoder, 1) if layer.is_fixed), default=0)

    def features(self, inputs: TensorSpec) -> int:
        return self.views * list(summaries(self.encoder, inputs))[-1].output.size


def build_encoder(model: Model, inputs: TensorSpec, seed: int) -> nn.Encoder:
    def blocks(layers: Sequence[Layer], name: str) -> list[torch.nn.Module]:
        return build_layers(layers, inputs, model.init, (seed, "weights", "encoder"), name)

    gate = None
    if model.gate:
        to_features = Linear(kind="linear", width=model.features(inputs), activation="none")
        gate = torch.nn.Sequential(*blocks([*model.gate, to_features], "gate"), torch.nn.Sigmoid())
    return nn.Encoder(blocks(model.encoder, "layers"), gate, model.unit_length, model.views)
