"""Measure the memory that a prediction takes, without knowing how it is made."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


class _ByteCounter(TorchFunctionMode):
    """Adds up the sizes of the tensors that torch's functions return."""

    total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for part in result if isinstance(result, tuple | list) else [result]:
            if isinstance(part, Tensor):
                self.total += part.numel() * part.element_size()
        return result


def bytes_per_sample(predict: Callable[[Tensor], Tensor], one: Tensor) -> int:
    """Return what a further sample like `one` [copy, 1, ...] adds to the tensors of `predict`."""

    def bytes_for(samples: int) -> int:
        inputs = one.repeat_interleave(samples, 1)
        with (counter := _ByteCounter()):
            predict(inputs)
        return counter.total

    bytes_for(2)  # A first prediction may do work that it keeps for the later ones.
    return max(1, bytes_for(3) - bytes_for(2))
