"""Count what a learner keeps, and the samples that it draws from a `Buffer`."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType

import numpy as np
from torch import Tensor

_CODE = (type, ModuleType, FunctionType, MethodType)

_tallies: list[list[int]] = []


@contextmanager
def counting_draws() -> Iterator[list[int]]:
    """Yield a list that receives the size of each draw within the block."""
    _tallies.append([])
    try:
        yield _tallies[-1]
    finally:
        _tallies.pop()


def count_draw(samples: int) -> None:
    for tally in _tallies:
        tally.append(samples)


def bytes_in(value: object) -> int:
    """Return the bytes of all the tensors and arrays that it leads to. Shared ones count once."""
    used: Counter[int] = Counter()
    allocated: dict[int, int] = {}
    for part in _reached_from(value):
        if isinstance(part, np.ndarray):
            used[id(part)] = allocated[id(part)] = part.nbytes
        elif isinstance(part, Tensor) and not part.is_sparse:
            storage = part.untyped_storage()
            used[storage.data_ptr()] += part.nbytes
            allocated[storage.data_ptr()] = storage.nbytes()
    return sum(min(used[key], size) for key, size in allocated.items())


def _reached_from(value: object) -> Iterator[object]:
    seen, waiting = {id(value): value}, [value]
    while waiting:
        yield (current := waiting.pop())
        for part in _parts(current):
            if id(part) not in seen:
                seen[id(part)] = part  # This keeps it alive, so that nothing else takes its id.
                waiting.append(part)


def _parts(value: object) -> list[object]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | set | deque):
        return list(value)
    return [] if isinstance(value, _CODE) else list(getattr(value, "__dict__", {}).values())
