"""Run a module with other weights than its own."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call


def with_weights(module: nn.Module) -> Callable[..., Tensor]:
    """A function of tensors, named as in `named_parameters` or `named_buffers`, and of inputs.

    A shared weight is replaced wherever it is used. torch's own `tie_weights` would leave a layer
    that is used twice with the wrong weights afterwards.
    """
    names = {id(t): name for name, t in (*module.named_parameters(), *module.named_buffers())}
    places = {
        f"{prefix}.{attribute}".lstrip("."): names[id(tensor)]
        for prefix, part in module.named_modules()
        for attribute, tensor in (*part._parameters.items(), *part._buffers.items())
        if tensor is not None
    }

    def call(tensors: Mapping[str, Tensor], *inputs: Any) -> Tensor:
        placed = {place: tensors[name] for place, name in places.items() if name in tensors}
        outputs: Tensor = functional_call(module, placed, inputs, tie_weights=False)
        return outputs

    return call
