"""A learner's state on its way into a checkpoint and back."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

_VALUES = (Tensor, nn.Parameter, bool, int, float, str, type(None))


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
