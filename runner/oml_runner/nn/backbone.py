"""A Hugging Face vision model as a layer."""

import functools
import inspect
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from oml_runner.core.errors import InputError
from oml_runner.core.seeds import seeded_globals
from oml_runner.nn.blocks import ForeignBlock
from oml_runner.nn.preprocessing import Preprocessing


class TrainedBackbone(ForeignBlock):
    def __init__(self, folder: Path, prepare: Preprocessing, tokens: str) -> None:
        super().__init__(_load(folder).train())
        self._prepare, self._tokens = prepare, tokens

    def forward(self, inputs: Tensor) -> Tensor:
        return _features(self.module, self._prepare(inputs), self._tokens)


class FrozenBackbone(nn.Module):
    """A layer whose model is no submodule, and so stays in evaluation mode and isn't saved."""

    def __init__(self, folder: Path, prepare: Preprocessing, tokens: str) -> None:
        super().__init__()
        self._prepare, self._tokens = prepare, tokens
        self._model = functools.cache(lambda: _load(folder).requires_grad_(False))

    def forward(self, inputs: Tensor) -> Tensor:
        # The problem has already put the cached features in the images' place.
        if inputs.ndim == 2:
            return inputs
        return _features(self._model().to(inputs), self._prepare(inputs), self._tokens)


@functools.cache
def measure(folder: Path, sides: tuple[int, int], tokens: str) -> tuple[int, int, bool]:
    """Count the features and the weights, and look for batch normalisation. No weights are read."""
    # It imports parts of torch that fail if they are first imported on the meta device.
    import transformers.modeling_utils  # noqa: F401
    from transformers import AutoConfig, AutoModel

    try:
        with torch.device("meta"):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            whole = AutoModel.from_config(config, trust_remote_code=False)
            model = _for_images(whole.eval(), missing=[])
            features = _features(model, torch.zeros(1, 3, *sides), tokens).shape[1]
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"it can't encode images of {sides[0]}×{sides[1]}: {cause}") from error
    norm = any(isinstance(part, nn.BatchNorm2d) for part in model.modules())
    return features, sum(weight.numel() for weight in model.parameters()), norm


def _load(folder: Path) -> nn.Module:
    from transformers import AutoModel

    try:
        # Many files lack the pooler. It isn't used then, but it is drawn at random.
        with seeded_globals("backbone"):
            model, report = AutoModel.from_pretrained(
                folder,
                local_files_only=True,
                weights_only=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
    except Exception as error:  # The library's errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{folder}: the backbone's weights can't be read: {cause}") from error
    return _for_images(model.float().eval(), list(report["missing_keys"]))


def _for_images(model: Any, missing: list[str]) -> nn.Module:
    """Drop any text tower, and note in `untrained` the parts that no feature may pass through."""
    for name, _ in [*model.named_children(), *model.named_parameters(recurse=False)]:
        if name.startswith(("text_", "logit_")):
            setattr(model, name, None)
    needed = {key for key in model.state_dict() if "pooler" not in key}
    if lacking := sorted(needed.intersection(missing)):
        raise InputError(f"the backbone's file lacks {len(lacking)} weights, such as {lacking[0]}.")
    pooler = list(model.pooler.modules()) if getattr(model, "pooler", None) else []
    # A dense pooler, such as ViT's, is no part of most models' training, even if the file has it.
    dense = any(isinstance(part, nn.Linear) for part in pooler)
    model.untrained = pooler if dense or any(key.startswith("pooler") for key in missing) else []
    prepared: nn.Module = model
    return prepared


def _features(model: Any, images: Tensor, tokens: str) -> Tensor:
    """Return the model's own features of whole images, or else pool its last layer."""
    if tokens == "pooled" and hasattr(model, "get_image_features"):
        outputs = model.get_image_features(images, **_options(model.vision_model, images))
        return outputs if isinstance(outputs, Tensor) else outputs.pooler_output
    outputs, final_norms = _run(getattr(model, "vision_model", model), images)
    pooled: Tensor = outputs.get("pooler_output")
    if tokens == "pooled" and pooled is not None and not model.untrained:
        return pooled.flatten(1)
    hidden: Tensor = outputs.last_hidden_state
    if hidden.ndim == 4:
        pooled = hidden.mean((2, 3))
    else:
        pooled = hidden[:, 0] if tokens != "mean" and _has_class_token(model) else hidden.mean(1)
    for norm in final_norms:
        pooled = pooled if norm in model.untrained else norm(pooled)
    return pooled


def _run(model: Any, images: Tensor) -> tuple[Any, list[nn.Module]]:
    """Return the model's outputs, and the normalisations that it applied after pooling."""
    final_norms = []

    def note(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].ndim == 2:
            final_norms.append(norm)

    with ExitStack() as hooks:
        for part in model.modules():
            if isinstance(part, nn.LayerNorm):
                hooks.enter_context(part.register_forward_pre_hook(note))
        return model(pixel_values=images, **_options(model, images)), final_norms


def _options(model: Any, images: Tensor) -> dict[str, Any]:
    """Return the arguments that make the model take images of any size, and see all of each."""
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
