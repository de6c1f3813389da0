"""Means with 95% percentile bootstrap intervals."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

RESAMPLES = 4000
_TAIL = round(0.025 * RESAMPLES)
_BLOCKS = 10


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Band(NamedTuple):
    """One estimate for each count, task or setting."""

    mean: Floats
    low: Floats
    high: Floats

    def at(self, index: int) -> Estimate:
        return Estimate(*(float(part[index]) for part in self))


def mean(values: ArrayLike, axis: int | tuple[int, ...]) -> Floats:
    """A mean in float64 that skips nothing: one infinite error makes it infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(np.mean(np.asarray(values), axis=axis, dtype=np.float64))


def across_seeds(scores: ArrayLike) -> Band:
    """Estimate each column of `scores[seed, stream, column]`.

    Streams of one seed share a representation, so they are averaged and the seeds are resampled.
    With one seed its streams are resampled instead.
    """
    values = np.asarray(scores, dtype=np.float64)
    return bootstrap(values[0] if len(values) == 1 else mean(values, axis=1))


def bootstrap(values: Floats) -> Band:
    """Resample the rows of `values[unit, column]`. A single row gives no interval."""
    centre = mean(values, axis=0)
    if len(values) == 1:
        return Band(centre, np.full_like(centre, np.nan), np.full_like(centre, np.nan))
    # Infinite errors are tracked apart: times a count of zero they would give NaN.
    infinite = ~np.isfinite(values)
    shares = np.where(infinite, 0.0, values) / len(values)
    blocks = np.split(_draw_counts(len(values)), _BLOCKS)
    with np.errstate(over="ignore"):
        means = np.concatenate([counts @ shares for counts in blocks])
    if infinite.any():
        means[np.concatenate([(counts > 0) @ infinite for counts in blocks])] = np.inf
    means.sort(axis=0)
    # Rounding must not leave the mean of equal values outside its own interval.
    return Band(centre, np.minimum(means[_TAIL], centre), np.maximum(means[-1 - _TAIL], centre))


@functools.lru_cache(maxsize=16)
def _draw_counts(units: int) -> NDArray[np.uint8]:
    """How often each resample draws each unit.

    The draws depend on `units` alone, so an interval doesn't change as other runs finish.
    """
    generator = np.random.default_rng(units)
    counts = np.empty((RESAMPLES, units), dtype=np.uint8)
    for block in np.split(counts, _BLOCKS):
        block[:] = generator.multinomial(units, np.full(units, 1 / units), size=len(block))
    return counts
