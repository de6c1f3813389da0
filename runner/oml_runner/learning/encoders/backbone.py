"""A Hugging Face vision model as a layer."""

import functools
import inspect
import math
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
        # The problem has already put the cached features in the images' place.
        if inputs.ndim == 2:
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

    # Many files lack the pooler. It isn't used, but it is drawn at random.
    with seeded_globals("backbone"):
        model, report = AutoModel.from_pretrained(
            folder,
            local_files_only=True,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(f"the backbone's file lacks {len(missing)} weights, such as {missing[0]}.")
    loaded: nn.Module = model.float().eval()
    return loaded


def _features(model: Any, images: Tensor, resize: int, tokens: str) -> Tensor:
    if resize:
        images = F.interpolate(images, (resize, resize), mode="bicubic", antialias=True)
    options = _options(model, images)
    hidden: Tensor = model(pixel_values=images.expand(-1, 3, -1, -1), **options).last_hidden_state
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    return hidden[:, 0] if tokens == "first" and _has_class_token(model) else hidden.mean(1)


def _options(model: Any, images: Tensor) -> dict[str, Any]:
    """What makes the model take images of any size, and look at all of each."""
    options: dict[str, Any] = {"interpolate_pos_encoding": True}
    if model.config.model_type == "vit_mae":
        # It hides the patches with the highest noise, even in evaluation mode.
        model.config.mask_ratio = 0.0
        patches = math.prod(side // model.config.patch_size for side in images.shape[2:])
        options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
    accepted = inspect.signature(model.forward).parameters
    return {name: value for name, value in options.items() if name in accepted}


def _has_class_token(model: nn.Module) -> bool:
    names = (name for name, _ in model.named_parameters())
    return any(name.endswith(("cls_token", "class_embedding")) for name in names)
