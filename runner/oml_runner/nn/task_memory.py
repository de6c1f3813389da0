"""A memory of positions in a stream that changes only when a task ends."""

from collections.abc import Sequence

import numpy as np

from oml_runner.nn.reservoir import NO_SLOT, Indices, Replayed, Reservoir


class TaskMemory(Reservoir):
    """Random samples of the finished tasks, in equal shares of at most `per_task`."""

    def __init__(self, rng: np.random.Generator, task_starts: Sequence[int], per_task: int) -> None:
        super().__init__(rng)
        self._starts, self._per_task, self._finished = task_starts, per_task, 0
        self._capacity = 0
        self._places: Indices = np.zeros(0, np.int64)
        self._ranks: Indices = np.zeros(0, np.int64)

    def holds(self) -> int:
        return min(self._capacity, int(np.diff(self._starts).clip(max=self._per_task).sum()))

    def replay(self, steps: Indices, capacity: int, count: int, draws: int = 1) -> Replayed:
        self._capacity = capacity
        drawn = np.empty((len(steps), draws, min(count, capacity)), np.int64)
        slots = np.full_like(drawn, NO_SLOT)
        for step, draw in np.ndindex(len(steps), draws):
            while steps[step, 0] >= self._starts[self._finished + 1]:
                self._take_in_task(capacity)
            held = len(self._places)
            picked = self._rng.choice(held, min(count, held), replace=False)
            slots[step, draw, : len(picked)] = picked
            # Repeats fill a short draw up, which keeps the statistics of batch normalisation sound.
            found = self._places[picked] if held else steps[step]
            drawn[step, draw] = np.resize(found, drawn.shape[2])
        parts = (steps, drawn), (np.full_like(steps, NO_SLOT), slots)
        return Replayed(*(np.hstack([own, added.reshape(len(own), -1)]) for own, added in parts))

    def _take_in_task(self, capacity: int) -> None:
        start, stop = self._starts[self._finished : self._finished + 2]
        new = start + self._rng.permutation(stop - start)[: self._per_task]
        ranks = np.append(self._ranks, np.arange(len(new)))
        stays = ranks.argsort(kind="stable")[:capacity]
        self._places, self._ranks = np.append(self._places, new)[stays], ranks[stays]
        self._finished += 1
