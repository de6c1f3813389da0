"""Move a learner's or a module's state into a checkpoint and back."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_VALUES = (Tensor, bool, int, float, str, type(None))


def is_storable(state: Any) -> bool:
    """Return whether it is only tensors, numbers and text, which load without running code."""
    if type(state) in (dict, OrderedDict):
        return is_storable(list(state.items()))
    if type(state) in (list, tuple):
        return all(map(is_storable, state))
    return type(state) in _VALUES


def on_device(state: Any, device: torch.device) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), state)


def load_tensors(module: nn.Module, saved: dict[str, Any]) -> None:
    """Load a `state_dict`, also into buffers that have grown, or were None or shared at first."""
    tensors = (*module.parameters(), *module.buffers())
    saved = on_device(saved, tensors[0].device if tensors else torch.device("cpu"))
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for name, value in saved.items():
        path, _, attribute = name.rpartition(".")
        if name not in parameters:
            with suppress(AttributeError):  # load_state_dict names what doesn't belong.
                if isinstance(
                    getattr(owner := module.get_submodule(path), attribute), Tensor | None
                ):
                    setattr(owner, attribute, value.clone())
        elif parameters[name].shape != value.shape:
            parameters[name].data = value.clone()
    module.load_state_dict(saved)


def loose_attributes(module: nn.Module) -> dict[str, Any]:
    """Return what a module holds besides its parameters, buffers and children."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}
