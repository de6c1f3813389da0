"""A Hugging Face vision model as a layer."""

import functools
import inspect
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oml_runner.errors import InputError
from oml_runner.learning.encoders.blocks import ForeignBlock
from oml_runner.learning.randomness import seeded_globals


class TrainedBackbone(ForeignBlock):
    def __init__(self, folder: Path, resize: int, tokens: str) -> None:
        super().__init__(_load(folder).train())
        self._resize, self._tokens = resize, tokens

    def forward(self, inputs: Tensor) -> Tensor:
        return _features(self.module, inputs, self._resize, self._tokens)


class FrozenBackbone(nn.Module):
    """The model is no child of it, so it stays in evaluation mode and out of the checkpoints."""

    def __init__(self, folder: Path, resize: int, tokens: str) -> None:
        super().__init__()
        self._resize, self._tokens = resize, tokens
        self._model = functools.cache(lambda: _load(folder).requires_grad_(False))

    def forward(self, inputs: Tensor) -> Tensor:
        if (
            inputs.ndim == 2
        ):  # The problem has already put the cached features in the images' place.
            return inputs
        return _features(self._model().to(inputs), inputs, self._resize, self._tokens)


@functools.cache
def measure(folder: Path, sides: tuple[int, int]) -> tuple[int, int, bool]:
    """Its features, its weights, and whether it has batch normalisation. No weights are read."""
    from transformers import AutoConfig, AutoModel

    try:
        with torch.device("meta"):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            model = AutoModel.from_config(config).eval()
            features = _features(model, torch.zeros(1, 3, *sides), 0, "first").shape[1]
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"it can't encode images of {sides[0]}×{sides[1]}: {cause}") from error
    norm = any(isinstance(part, nn.BatchNorm2d) for part in model.modules())
    return features, sum(weight.numel() for weight in model.parameters()), norm


def _load(folder: Path) -> nn.Module:
    from transformers import AutoModel

    # A part that the file lacks, such as an unused pooler, is drawn at random.
    with seeded_globals("backbone"):
        model: nn.Module = AutoModel.from_pretrained(
            folder, local_files_only=True, use_safetensors=True, trust_remote_code=False
        )
    return model.float().eval()


def _features(model: Any, images: Tensor, resize: int, tokens: str) -> Tensor:
    if resize:
        images = F.interpolate(images, (resize, resize), mode="bicubic", antialias=True)
    option = "interpolate_pos_encoding"
    options = {option: True} if option in inspect.signature(model.forward).parameters else {}
    hidden: Tensor = model(pixel_values=images.expand(-1, 3, -1, -1), **options).last_hidden_state
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    return hidden[:, 0] if tokens == "first" else hidden.mean(1)
