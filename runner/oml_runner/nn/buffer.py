"""A replay buffer for a user's learner."""

import numpy as np
import torch
from torch import Tensor, nn

from oml_runner.nn.costs import count_draw


class Buffer(nn.Module):
    """A uniform sample of all that was added: a reservoir. Each sample is one row of each tensor.

    It draws from torch's global generator on the CPU, whichever device holds the samples.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        if not isinstance(capacity, int | np.integer) or capacity < 0:
            raise ValueError(f"a Buffer's capacity should be an integer from 0, not {capacity!r}")
        self.capacity, self.seen = int(capacity), 0

    def __len__(self) -> int:
        return min(self.seen, self.capacity)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All the samples that it holds. Writing to these tensors changes the buffer."""
        return tuple(stored[: len(self)] for stored in self._storage)

    @property
    def _storage(self) -> list[Tensor]:
        return [stored for stored in self._buffers.values() if stored is not None]

    def add(self, *tensors: Tensor) -> None:
        """Offer a batch of samples. They are copied, without their gradients."""
        self._check(tensors)
        count, capacity = len(tensors[0]), self.capacity
        storage = self._storage or [tensor.detach()[:0] for tensor in tensors]
        if len(storage[0]) < min(self.seen + count, capacity):
            # It grows with the samples, so that a generous capacity costs no memory.
            more = min(2 * (self.seen + count), capacity) - len(storage[0])
            storage = [torch.cat([old, old.new_zeros(more, *old.shape[1:])]) for old in storage]
            self._store(storage)
        arrivals = np.arange(self.seen, self.seen + count)
        drawn = torch.rand(count, dtype=torch.float64, device="cpu").numpy() * (arrivals + 1)
        slots = np.where(arrivals < capacity, arrivals, drawn.astype(np.int64))
        self.seen += count
        if len(rows := np.flatnonzero(slots < capacity)[::-1]):
            # Of the samples that draw the same slot, the last one stays.
            slots, last = np.unique(slots[rows], return_index=True)
            for stored, tensor in zip(storage, tensors, strict=True):
                stored[slots] = tensor.detach()[rows[last]].to(stored.device)

    def sample(self, count: int) -> tuple[Tensor, ...]:
        """Draw so many samples without replacement, or all if it holds fewer."""
        if not self:
            raise ValueError("the Buffer is empty. Sample it under `if buffer:`")
        if not isinstance(count, int | np.integer) or count < 0:
            raise ValueError(f"Buffer.sample takes an integer from 0, not {count!r}")
        storage = self._storage
        rows = torch.randperm(len(self), device="cpu")[:count].to(storage[0].device)
        count_draw(len(rows))
        return tuple(stored.index_select(0, rows) for stored in storage)

    def get_extra_state(self) -> tuple[int, tuple[Tensor, ...]]:
        return self.seen, self.tensors

    def set_extra_state(self, state: tuple[int, tuple[Tensor, ...]]) -> None:
        seen, tensors = state
        if tensors and len(tensors[0]) != min(seen, self.capacity):
            raise ValueError(f"the saved Buffer has another capacity than {self.capacity}")
        self.seen = seen
        self._store([tensor.clone() for tensor in tensors])

    def _store(self, storage: list[Tensor]) -> None:
        self._buffers.clear()
        for position, stored in enumerate(storage):
            self.register_buffer(str(position), stored, persistent=False)

    def _check(self, tensors: tuple[Tensor, ...]) -> None:
        sizes = {len(t) if isinstance(t, Tensor) and t.ndim else None for t in tensors}
        if len(sizes) != 1 or None in sizes:
            found = [list(t.shape) if isinstance(t, Tensor) else type(t).__name__ for t in tensors]
            raise ValueError(f"Buffer.add takes tensors [sample, ...] of one length, not {found}")
        held, given = ([(t.dtype, *t.shape[1:]) for t in part] for part in (self._storage, tensors))
        if held and held != given:
            raise ValueError(f"the Buffer's samples have the types and sizes {held}, not {given}")
