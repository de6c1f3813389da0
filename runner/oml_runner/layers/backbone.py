"""A pretrained vision model from Hugging Face."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from oml_runner import nn
from oml_runner.core.errors import InputError
from oml_runner.core.lazy import torch
from oml_runner.core.seeds import SeedKey
from oml_runner.core.settings import Added
from oml_runner.io import backbones
from oml_runner.layers.base import Layer, LayerSummary, TensorSpec
from oml_runner.layers.conv import image_sides
from oml_runner.nn.init import Init


def _whole_commit(text: str) -> str:
    if len(text) != 40 or set(text) - set("0123456789abcdef"):
        wanted = "should be a commit's 40 characters, from the model's History page"
        raise ValueError(f"{wanted}. A branch or a tag can come to mean other weights")
    return text


class Backbone(Layer):
    """A pretrained vision model from Hugging Face. It needs the package's extra `backbones`."""

    revision: ClassVar = 2

    kind: Literal["backbone"]
    name: str
    """The model's name on the hub, such as `"facebook/dinov2-small"`."""
    commit: Annotated[str, AfterValidator(_whole_commit)]
    """The revision that it is pinned to."""
    resize: Annotated[int, Field(ge=0, le=1024)] | Literal["model"] = "model"
    """Side in pixels that images are first scaled to: by default the model's own. 0 leaves them."""
    normalize: Annotated[bool | Literal["auto"], Added(False)] = "auto"
    """Apply the model's own mean and std to pixels from 0 to 1. `"auto"` does so in a first layer,
    unless the data set changes `mean`, `std` or `pixel_scale`."""
    tokens: Literal["pooled", "first", "mean"] = "pooled"
    """The features: the model's own for a whole image, its class token, or its tokens' mean."""
    frozen: bool = True
    """Never train it. As the first layer, it then encodes each image only once."""

    @property
    def is_fixed(self) -> bool:
        return self.frozen

    def reading(self, given: Mapping[str, object]) -> Self:
        """Return the layer with `normalize` settled, for inputs with these `input_settings`."""
        if self.normalize != "auto":
            return self
        unscaled = given.get("pixel_scale") == 1 and not (given["mean"] or given["std"])
        return self.model_copy(update={"normalize": unscaled})

    def fetch(self) -> None:
        backbones.download_weights(self.name, self.commit)
        self._preprocessing()

    def _preprocessing(self) -> nn.Preprocessing:
        own = nn.Preprocessing()
        needed = self.normalize is True or self.resize == "model"
        if needed and (folder := backbones.download_preprocessor(self.name, self.commit)):
            own = nn.published(folder)
        size = own.size if self.resize == "model" else (self.resize,) * 2 if self.resize else None
        return nn.Preprocessing(size, own.colours if self.normalize is True else None)

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        sides = image_sides(inputs)
        if inputs.shape[0] not in (1, 3):
            raise InputError(f"a backbone takes 1 or 3 channels, not {inputs.shape[0]}")
        folder = backbones.download(self.name, self.commit, backbones.CONFIG)
        sides = self._preprocessing().size or sides
        features, weights, norm = nn.measure(folder, sides, self.tokens)
        return LayerSummary(TensorSpec((features,)), weights, None, norm and not self.frozen)

    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        folder = backbones.downloaded(self.name, self.commit)
        backbone = nn.FrozenBackbone if self.frozen else nn.TrainedBackbone
        return backbone(folder, self._preprocessing(), self.tokens)
