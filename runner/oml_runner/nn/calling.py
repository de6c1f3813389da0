"""Copy a module, or run it with other weights than its own."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

Module = TypeVar("Module", bound=nn.Module)


def with_weights(module: nn.Module) -> Callable[..., Tensor]:
    """Return the module as a function of its named parameters and buffers, and of inputs.

    A shared weight is replaced wherever it is used. torch's own `tie_weights` would leave a layer
    that is used twice with the wrong weights afterwards.
    """
    names = {id(t): name for name, t in (*module.named_parameters(), *module.named_buffers())}
    uses = {
        f"{prefix}.{attribute}".lstrip("."): names[id(tensor)]
        for prefix, part in module.named_modules()
        for attribute, tensor in (*part._parameters.items(), *part._buffers.items())
        if tensor is not None
    }

    def call(tensors: Mapping[str, Tensor], *inputs: Any) -> Tensor:
        given = {use: tensors[name] for use, name in uses.items() if name in tensors}
        outputs: Tensor = functional_call(module, given, inputs, tie_weights=False)
        return outputs

    return call


@torch.no_grad()
def copy_of(module: Module, replaced: Mapping[Tensor, Tensor] | None = None) -> Module:
    """Return a deep copy, with other tensors instead of any that are `replaced`."""
    # Weight norm and its like keep a computed tensor on the module, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    given = {id(old): new for old, new in (replaced or {}).items()}
    return copy.deepcopy(module, computed | given)
