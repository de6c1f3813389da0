"""Carry what a trained layer holds outside its `state_dict` on to whatever uses the layer next."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from oml_runner.nn.held_state import HeldState

_PARTS = ("encoder", "head", "prior")
_ROOT = "the network"


class UnsavedState:
    def __init__(self, network: nn.Module) -> None:
        parts = {name: getattr(network, name) for name in _PARTS}
        self._held = {name: _held_by(part) for name, part in parts.items() if part is not None}

    def snapshot(self) -> dict[str, Any]:
        """Return the changes in each part that has any. Those in a module's variables stay out."""
        parts = self._held.items()
        return {name: held.snapshot(_ROOT) for name, held in parts if held.changed(_ROOT)}


def restore_unsaved(part: nn.Module, name: str, snapshots: Sequence[Mapping[str, Any]]) -> None:
    """Apply the snapshots of successive pretrainings to the part of this name."""
    # A method may have frozen weights or switched modes, which holds for its own training only.
    modes = [(module, module.training) for module in part.modules()]
    learning = [(weight, weight.requires_grad) for weight in part.parameters()]
    for snapshot in snapshots:
        if name in snapshot:
            _held_by(part).restore(snapshot[name])
    for module, training in modes:
        module.training = training
    for weight, learns in learning:
        weight.requires_grad_(learns)


def restore_network(network: nn.Module, snapshots: Sequence[Mapping[str, Any]]) -> None:
    for name in _PARTS:
        if (part := getattr(network, name)) is not None:
            restore_unsaved(part, name, snapshots)


def _held_by(part: nn.Module) -> HeldState:
    saved = part.state_dict(keep_vars=True).values()
    return HeldState({_ROOT: part}, (value for value in saved if isinstance(value, Tensor)))
