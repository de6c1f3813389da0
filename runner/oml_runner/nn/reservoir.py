"""Reservoir sampling of positions in a stream. It never looks at the data, so it draws ahead."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]

NO_SLOT = -1


class Replayed(NamedTuple):
    """Steps with replay. Both parts are [step, sample], and a step's own samples come first."""

    places: Indices
    slots: Indices | None = None
    """The slot that a new sample goes into, or that a replayed one comes from. `NO_SLOT` marks a
    new sample that isn't kept, and a draw that the reservoir was still too small for."""


class Reservoir:
    """A uniform sample of all that one stream has shown so far.

    Each step draws from what was held before it. How many steps come at once doesn't matter.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._picker, self._seen = rng, rng.spawn(1)[0], 0
        self._held: Indices = np.zeros(1, np.int64)

    def holds(self) -> int:
        """Return how many samples it keeps once the stream has ended."""
        return min(self._seen, len(self._held))

    def draws(self, steps: Indices, capacity: int, count: int) -> Indices:
        """Take in `steps` [step, sample], and draw [step, count] with replacement.

        The stream's first step has no past, and draws from its own samples.
        """
        is_first, batch = not self._seen, steps.shape[1]
        uniforms = self._rng.random((len(steps), count + batch))
        picked = _below(self._sizes(steps, capacity)[:, None], uniforms[:, :count])
        drawn, _ = self._exchange(steps, capacity, uniforms[:, count:], picked)
        if is_first:
            drawn[0] = steps[0, _below(batch, uniforms[0, :count])]
        return drawn

    def replay(self, steps: Indices, capacity: int, count: int, draws: int = 1) -> Replayed:
        """Take in `steps`, and add to each some `draws` of `count` samples without replacement."""
        picked = np.full((len(steps), draws, min(count, capacity)), NO_SLOT)
        for of_step, size in zip(picked, self._sizes(steps, capacity).tolist(), strict=True):
            for draw in of_step:
                draw[:size] = self._picker.choice(size, min(size, count), replace=False)
        slots = picked.reshape(len(steps), -1)
        drawn, taken = self._exchange(steps, capacity, self._rng.random(steps.shape), slots)
        drawn = np.where(slots == NO_SLOT, steps[:, :1], drawn)
        return Replayed(np.hstack([steps, drawn]), np.hstack([taken, slots]))

    def _sizes(self, steps: Indices, capacity: int) -> Indices:
        """Return how many samples are held before each step."""
        return np.arange(self._seen, self._seen + steps.size, steps.shape[1]).clip(max=capacity)

    def _exchange(
        self, steps: Indices, capacity: int, uniforms: NDArray[np.float64], picked: Indices
    ) -> tuple[Indices, Indices]:
        """Return what the `picked` slots hold before each step, and the slots that it fills."""
        samples, total = steps.ravel(), steps.size
        arrival = np.arange(total).reshape(steps.shape)
        seen = self._seen + arrival
        slots = np.where(seen < capacity, seen, _below(seen + 1, uniforms))
        if len(self._held) < (needed := min(capacity, self._seen + total)):
            self._held = np.resize(self._held, min(capacity, 2 * needed))

        # A picked slot holds the last sample that was put there before the step, if there is one.
        writes = np.sort((slots * total + arrival).ravel())
        slot, sample = np.divmod(writes, total)
        before = writes.searchsorted(picked * total + arrival[:, :1]) - 1
        is_new = (before >= 0) & (slot[before] == picked)
        drawn = np.where(is_new, samples[sample[before]], self._held[picked])

        is_replaced = np.append(slot[1:] == slot[:-1], False)
        stays = (slot < capacity) & ~is_replaced
        self._held[slot[stays]] = samples[sample[stays]]
        self._seen += total
        step = sample // steps.shape[1]
        slots.flat[sample[is_replaced & (step == np.roll(step, -1))]] = capacity
        return drawn, np.where(slots < capacity, slots, NO_SLOT)


def _below(limits: Indices | int, uniforms: NDArray[np.float64]) -> Indices:
    return (uniforms * limits).astype(np.int64)
