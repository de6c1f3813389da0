"""Make an encoder of any module, and try it out before a stream begins."""

import torch
from torch import Tensor, nn

from oml_runner.api.given import blaming, require_module
from oml_runner.core.errors import InputError
from oml_runner.nn.blocks import ForeignBlock
from oml_runner.nn.calling import copy_of
from oml_runner.nn.network import Encoder
from oml_runner.nn.online_layers import is_hooked

# These are known to run under vmap, so that many streams can learn at once.
_ORDINARY = (nn.Linear, nn.Conv2d, nn.ReLU, nn.Tanh, nn.GELU, nn.Flatten, nn.MaxPool2d)


def as_encoder(module: nn.Module) -> tuple[Encoder, Tensor]:
    """Return a copy in evaluation mode, and a tensor with its device and its type of float."""
    require_module(module, "encoder")
    with blaming("the encoder can't be copied"):
        module = copy_of(module).eval()
    encoder = module if isinstance(module, Encoder) else Encoder(_layers(module))
    tensors = (*encoder.parameters(), *encoder.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(()))
    # Online steps are too small for half precision.
    dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    return encoder.to(dtype), torch.zeros((), dtype=dtype, device=like.device)


def _layers(module: nn.Module) -> list[nn.Module]:
    """Return the layers of an ordinary `nn.Sequential`. Any other module is one layer."""
    layers = [module]
    is_sequence = isinstance(module, nn.Sequential) and not is_hooked(module)
    if is_sequence and type(module).forward is nn.Sequential.forward:
        layers = list(module._modules.values())  # type: ignore[arg-type]
    return [layer if _is_ordinary(layer) else ForeignBlock(layer) for layer in layers]


def _is_ordinary(layer: nn.Module) -> bool:
    return type(layer) in _ORDINARY and not (is_hooked(layer) or getattr(layer, "inplace", False))


@torch.no_grad()
def accepted_type(encoder: Encoder, samples: Tensor, like: Tensor) -> torch.dtype:
    """Return the first type that the encoder takes. Integers may be pixels, or tokens to widen."""
    types = (
        [like.dtype] if samples.is_floating_point() else [samples.dtype, like.dtype, torch.int64]
    )
    refusals = []
    for dtype in types:
        try:
            with blaming(f"the encoder fails on {dtype} inputs of shape {list(samples.shape)}"):
                outputs = encoder.layers(samples.to(like.device, dtype, copy=True))
            if not isinstance(outputs, Tensor) or outputs.ndim < 2 or len(outputs) != len(samples):
                found = (
                    f"the shape {list(outputs.shape)}"
                    if isinstance(outputs, Tensor)
                    else type(outputs).__name__
                )
                raise InputError(
                    f"the encoder should return one tensor [{len(samples)}, ...] for inputs of "
                    f"shape {list(samples.shape)}, but returns {found}."
                )
            if outputs.dtype != like.dtype:
                raise InputError(f"the encoder should return {like.dtype}, not {outputs.dtype}.")
        except InputError as error:
            refusals.append(error)
        else:
            return dtype
    raise refusals[0]


@torch.no_grad()
def check_cut(encoder: Encoder, frozen: int, samples: Tensor) -> None:
    """Raise unless the layers after the first `frozen` can learn on what those give them."""
    before, after = encoder.layers[:frozen], encoder.layers[frozen:]
    if frozen == len(encoder.layers):
        return
    key = "evaluation.frozen_layers"
    if any(isinstance(part, torch.jit.ScriptModule) for part in after.modules()):
        raise InputError(f"{key}: a TorchScript module can only be frozen.")
    if {*map(id, before.parameters())} & {*map(id, after.parameters())}:
        raise InputError(f"{key}: a frozen layer shares its weights with one that learns.")
    between = before(samples.clone())
    if not isinstance(between, Tensor) or len(between) != len(samples):
        raise InputError(f"{key}: the frozen layers should end in one tensor [sample, ...].")
