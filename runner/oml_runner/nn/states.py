"""A learner's or a module's state on its way into a checkpoint and back."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_VALUES = (Tensor, bool, int, float, str, type(None))


def is_storable(state: Any) -> bool:
    """Whether it is only tensors and plain values, which load without running any code."""
    if type(state) in (dict, OrderedDict):
        return is_storable(list(state.items()))
    if type(state) in (list, tuple):
        return all(map(is_storable, state))
    return type(state) in _VALUES


def on_device(state: Any, device: torch.device) -> Any:
    if isinstance(state, dict):
        return {key: on_device(value, device) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(on_device(value, device) for value in state)
    return state.to(device) if isinstance(state, Tensor) else state


def load_tensors(module: nn.Module, saved: dict[str, Any]) -> None:
    """`load_state_dict`, also for buffers that have grown, or that were None or shared at first."""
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
    """What a module holds besides its parameters, buffers and children."""
    return {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}
