"""Means with Student's 95% intervals, and tests of the difference between two means."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Floats = NDArray[np.float64]
Limits = tuple[float, float]

LEVEL = 0.95
ACCURACIES: Limits = (0.0, 1.0)
ERRORS: Limits = (0.0, math.inf)
UNLIMITED: Limits = (-math.inf, math.inf)

# Scores in single precision that differ by less than this share of their size differ by rounding.
_ROUNDING = 1e-6


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(*(factor * part for part in self))


class Band(NamedTuple):
    """One estimate for each count, task or setting."""

    mean: Floats
    low: Floats
    high: Floats

    def at(self, index: int) -> Estimate:
        return Estimate(*(float(part[index]) for part in self))


def mean(values: ArrayLike, axis: int | tuple[int, ...]) -> Floats:
    """A mean in float64 that skips nothing: one infinite error makes it infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.mean(np.asarray(values), axis=axis, dtype=np.float64))


def across_seeds(scores: ArrayLike, limits: Limits = UNLIMITED) -> Band:
    """Estimate each column of `scores[seed, stream, column]`.

    Streams of one seed share a representation, so each seed counts as one observation.
    With one seed the interval is over its streams, and holds for that seed alone.
    """
    values = np.asarray(scores, dtype=np.float64)
    return t_band(values[0] if len(values) == 1 else mean(values, axis=1), limits)


def t_band(values: Floats, limits: Limits = UNLIMITED) -> Band:
    """Estimate each column of `values[observation, column]`.

    Observations that are alone, infinite or all alike give no interval.
    """
    error = _beyond_rounding(_standard_error(values), values)
    centre, low, high = _band(mean(values, axis=0), error, len(values) - 1)
    return Band(centre, np.clip(low, *limits), np.clip(high, *limits))


def t_estimate(values: ArrayLike, limits: Limits = UNLIMITED) -> Estimate:
    return t_band(np.asarray(values, dtype=np.float64)[:, None], limits).at(0)


def paired_test(first: Floats, second: Floats) -> tuple[Band, Floats]:
    """Return each column's mean of `first - second`, and the p-value of Student's paired test."""
    with np.errstate(invalid="ignore"):
        differences = first - second
    error = _beyond_rounding(_standard_error(differences), first, second)
    return _test(mean(differences, 0), error, len(first) - 1)


def unpaired_test(first: Floats, second: Floats) -> tuple[Band, Floats]:
    """Test Welch's statistic at the degrees of freedom of the smaller sample.

    With so few seeds, Welch's own estimate of them would find too many differences.
    """
    with np.errstate(invalid="ignore"):
        difference = mean(first, 0) - mean(second, 0)
    error = np.hypot(_standard_error(first), _standard_error(second))
    freedom = min(len(first), len(second)) - 1
    return _test(difference, _beyond_rounding(error, first, second), freedom)


def holm(p_values: ArrayLike, tests: int) -> Floats:
    """Correct some of so many tests, so that the chance of any false finding stays within 5%."""
    raw = np.asarray(p_values, dtype=np.float64)
    rising = np.argsort(raw)[: np.count_nonzero(~np.isnan(raw))]
    corrected = raw.copy()
    corrected[rising] = np.maximum.accumulate(raw[rising] * (tests - np.arange(len(rising))))
    return np.minimum(corrected, 1.0)


def _test(difference: Floats, error: Floats, freedom: int) -> tuple[Band, Floats]:
    p_values = 2 * stats.t.sf(np.abs(difference) / error, freedom)
    return _band(difference, error, freedom), np.maximum(p_values, np.finfo(np.float64).tiny)


def _band(centre: Floats, error: Floats, freedom: int) -> Band:
    margin = _quantile(freedom) * error
    return Band(centre, centre - margin, centre + margin)


def _standard_error(values: Floats) -> Floats:
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values.std(axis=0, ddof=1) / math.sqrt(len(values)))


def _beyond_rounding(error: Floats, *samples: Floats) -> Floats:
    """Repeats of one result are no evidence of how it would vary, so their error is NaN."""
    size = np.abs(np.concatenate(samples)).max(axis=0)
    return np.where(error > _ROUNDING * size, error, np.nan)


@functools.cache
def _quantile(freedom: int) -> float:
    return float(stats.t.ppf((1 + LEVEL) / 2, freedom))
