"""Keep the right parts of a network in evaluation mode while it learns along a stream."""

from typing import Any, Self

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class EvaluationOnly(nn.Sequential):
    """Layers that stay in evaluation mode, as do their copies."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def bearing_single_values(network: nn.Module) -> nn.Module:
    """Let its batch normalisation use the stored statistics on a value that has no variance."""
    for part in network.modules():
        if isinstance(part, _BatchNorm):
            part.register_forward_pre_hook(_rest_on_a_single_value)
            part.register_forward_hook(_wake)
    return network


def _rest_on_a_single_value(norm: nn.Module, inputs: Any) -> None:
    if norm.training and inputs[0].numel() == inputs[0].shape[1]:
        vars(norm).update(training=False, rests=True)


def _wake(norm: nn.Module, *_: object) -> None:
    norm.training |= vars(norm).pop("rests", False)
