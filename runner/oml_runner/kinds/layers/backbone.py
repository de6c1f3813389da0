"""A pretrained vision model from Hugging Face."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from oml_runner.data import backbones
from oml_runner.errors import InputError
from oml_runner.kinds.layers.base import Init, Layer, LayerSummary, TensorSpec
from oml_runner.kinds.layers.conv import image_sides

if TYPE_CHECKING:
    from torch import nn

    from oml_runner.learning.randomness import Purpose


def _whole_commit(text: str) -> str:
    if len(text) != 40 or set(text) - set("0123456789abcdef"):
        raise ValueError(
            "should be a commit's 40 characters, from the model's History page. "
            "A branch or a tag can come to mean other weights"
        )
    return text


class Backbone(Layer):
    """A pretrained vision model from Hugging Face. It needs the package's extra `backbones`."""

    kind: Literal["backbone"]
    name: str
    """The model's name on the hub, such as `"facebook/dinov2-small"`."""
    commit: Annotated[str, AfterValidator(_whole_commit)]
    """The revision that it is pinned to."""
    resize: Annotated[int, Field(ge=0, le=1024)] = 0
    """Side in pixels that images are first scaled to. 0 leaves them."""
    tokens: Literal["first", "mean"] = "first"
    """A transformer's features: its class token, or the mean of all. Without one, the mean."""
    frozen: bool = True
    """Never train it. As the first layer, it then encodes each image only once."""

    @property
    def is_fixed(self) -> bool:
        return self.frozen

    def fetch(self) -> None:
        backbones.download(self.name, self.commit, backbones.WEIGHTS)

    def summary(self, inputs: TensorSpec) -> LayerSummary:
        sides = image_sides(inputs)
        if inputs.shape[0] not in (1, 3):
            raise InputError(f"a backbone takes 1 or 3 channels, not {inputs.shape[0]}")
        folder = backbones.download(self.name, self.commit, backbones.CONFIG)

        from oml_runner.learning.encoders.backbone import measure

        features, weights, norm = measure(folder, (self.resize,) * 2 if self.resize else sides)
        return LayerSummary(TensorSpec((features,)), weights, None, norm and not self.frozen)

    def build(self, inputs: TensorSpec, init: Init, purpose: Purpose) -> nn.Module:
        from oml_runner.learning.encoders.backbone import FrozenBackbone, TrainedBackbone

        folder = backbones.downloaded(self.name, self.commit)
        return (FrozenBackbone if self.frozen else TrainedBackbone)(
            folder, self.resize, self.tokens
        )
