"""Watch a step's operations, to tell whether a graph could stand for it.

A graph launches the same kernels on the same addresses with the same constants, and runs no Python.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_aten = torch.ops.aten


class Audit(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations: list[tuple[Any, ...]] = []
        """The step's operations, each with its constants and its tensors' shapes."""
        self.obstacle: str | None = None
        self.earlier_tensors: dict[int, Tensor] = {}
        """What the step used but didn't make, by address. A graph needs these to stay alive."""
        self._device, self._made = device, set[int]()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        given = tree_leaves((args, kwargs))
        tensors = [value for value in given if isinstance(value, Tensor)]
        self.obstacle = self.obstacle or self._obstacle(function, tensors)
        for tensor in tensors:
            if (start := address(tensor)) not in self._made:
                self.earlier_tensors.setdefault(start, tensor.detach())
        self.operations.append((function, *map(self._constant, given)))
        result = function(*args, **(kwargs or {}))
        self._made.update(address(t) for t in tree_leaves(result) if isinstance(t, Tensor))
        return result

    def _obstacle(self, function: Any, tensors: list[Tensor]) -> str | None:
        shaped_by_values = torch.Tag.dynamic_output_shape in function.tags
        if function is _aten.index.Tensor:
            shaped_by_values = any(index.dtype == torch.bool for index in tensors[1:])
        if shaped_by_values or torch.Tag.data_dependent_output in function.tags:
            return f"it reads values back from the device, in {function}"
        from_python = function is _aten.lift_fresh.default
        if any(t.ndim and (from_python or t.device.type != self._device.type) for t in tensors):
            return f"it takes a tensor from the host, in {function}"
        return None

    def _constant(self, value: object) -> object:
        if isinstance(value, torch.Generator):
            return value.device
        if not isinstance(value, Tensor):
            return repr(value)  # As text, NaN equals NaN.
        on_host = value.device.type != self._device.type and not value.ndim
        return repr(value.item()) if on_host else (value.shape, value.dtype)


def address(tensor: Tensor) -> int:
    """Return the address of the tensor's memory. A sparse tensor has none of its own."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def first_difference(first: Audit, second: Audit) -> str | None:
    if first.operations == second.operations:
        return None
    pairs = zip(first.operations, second.operations, strict=False)
    where = next((f", first in {one[0]}" for one, other in pairs if one != other), "")
    return f"its operations or their constants differ from step to step{where}"


def host_randomness() -> object:
    """Return a value that changes when Python or NumPy draws a random number."""
    of_numpy: Any = np.random.get_state()
    return random.getstate(), of_numpy[1].tobytes(), of_numpy[2:]
