"""Reservoir sampling of positions in a stream. It never looks at the data, so it draws ahead."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]


class Reservoir:
    """A uniform sample of all that one stream has shown so far."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._seen = rng, 0
        self._held: Indices = np.zeros(1, np.int64)

    def draws(self, steps: Indices, capacity: int, count: int) -> Indices:
        """Take in `steps` [step, sample], and return [step, count]: what each step replays.

        A step draws with replacement from what was held before it. The stream's first step has no
        past, and draws from its own samples.
        """
        batch, samples, total = steps.shape[1], steps.ravel(), steps.size
        # One row of uniforms for each step, so that it doesn't matter how many come at once.
        uniforms = self._rng.random((len(steps), count + batch))
        arrival = np.arange(total).reshape(steps.shape)
        seen = self._seen + arrival
        slots = np.where(seen < capacity, seen, _below(seen + 1, uniforms[:, count:])).ravel()
        picked = _below(seen[:, :1].clip(max=capacity), uniforms[:, :count])
        if len(self._held) < (needed := min(capacity, self._seen + total)):
            self._held = np.resize(self._held, min(capacity, 2 * needed))

        # A picked slot holds the last sample that was put there before the step, if there is one.
        writes = np.sort(slots * total + arrival.ravel())
        before = writes.searchsorted(picked * total + arrival[:, :1]) - 1
        slot, sample = np.divmod(writes[before], total)
        drawn = np.where((before >= 0) & (slot == picked), samples[sample], self._held[picked])
        if not self._seen:
            drawn[0] = steps[0, _below(batch, uniforms[0, :count])]

        slot, sample = np.divmod(writes, total)
        stays = (slot < capacity) & np.append(slot[1:] != slot[:-1], True)
        self._held[slot[stays]] = samples[sample[stays]]
        self._seen += total
        return drawn


def _below(limits: Indices | int, uniforms: NDArray[np.float64]) -> Indices:
    return (uniforms * limits).astype(np.int64)
