"""Means with Student's 95% intervals, and tests of the difference between two means."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Floats = NDArray[np.float64]
Limits = tuple[float, float]

RISK = 0.05
"""The chance of a false finding that a test or an interval allows."""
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

    def at_risk(self, risk: float, freedom: int) -> "Estimate":
        """Return this 95% Student's interval as one that misses with the chance `risk`."""
        margin = (self.high - self.mean) * _quantile(freedom, risk) / _quantile(freedom)
        return Estimate(self.mean, self.mean - margin, self.mean + margin)


class Band(NamedTuple):
    """One estimate for each count, task or setting."""

    mean: Floats
    low: Floats
    high: Floats

    def at(self, index: int) -> Estimate:
        return Estimate(*(float(part[index]) for part in self))

    def last(self) -> "Band":
        return Band(*(part[-1:] for part in self))


def mean(values: ArrayLike, axis: int | tuple[int, ...]) -> Floats:
    """Return a mean in float64 that skips nothing: one infinite error makes it infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.mean(np.asarray(values), axis=axis, dtype=np.float64))


def t_band(values: ArrayLike, limits: Limits = UNLIMITED) -> Band:
    """Estimate each column of `values[observation, column]`.

    Observations that are alone, infinite or all alike give no interval.
    """
    values = np.asarray(values, dtype=np.float64)
    centre = mean(values, axis=0)
    margin = _quantile(len(values) - 1) * _beyond_rounding(_standard_error(values), values)
    return Band(centre, np.clip(centre - margin, *limits), np.clip(centre + margin, *limits))


def t_estimate(values: ArrayLike, limits: Limits = UNLIMITED) -> Estimate:
    return t_band(np.asarray(values)[:, None], limits).at(0)


@np.errstate(invalid="ignore")
def t_test(first: Floats, second: Floats, *, paired: bool) -> tuple[Band, Floats]:
    """Return each column's mean of `first` less that of `second`, and its two-sided p-value.

    An unpaired test has Welch's statistic at the degrees of freedom of the smaller sample. With so
    few seeds, the estimate of them in `stats.ttest_ind` would find too many differences.
    """
    samples = [first - second] if paired else [first, second]
    error = np.hypot.reduce(list(map(_standard_error, samples)))
    error, freedom = _beyond_rounding(error, first, second), min(map(len, samples)) - 1
    difference, margin = mean(first, 0) - mean(second, 0), _quantile(freedom) * error
    p_values = np.maximum(2 * stats.t.sf(abs(difference) / error, freedom), np.finfo(float).tiny)
    return Band(difference, difference - margin, difference + margin), p_values


def holm(p_values: ArrayLike, tests: int, among: ArrayLike | None = None) -> Floats:
    """Correct some of so many tests, so that the chance of any false finding stays within 5%.

    Each is ranked `among` these p-values, or by default among the given ones.
    """
    raw = np.asarray(p_values, dtype=np.float64)
    rising = np.sort(raw if among is None else among)  # NaN comes last, and so outranks nothing.
    reached = np.maximum.accumulate([0, *rising * (tests - np.arange(len(rising)))])
    ranks = np.searchsorted(rising, raw)
    return np.asarray(np.minimum(np.maximum(raw * (tests - ranks), reached[ranks]), 1.0))


def holm_risk(p_values: ArrayLike, tests: int) -> float:
    """Return the uncorrected p-value below which Holm's procedure finds a difference."""
    return RISK / max(1, tests - int(np.count_nonzero(holm(p_values, tests) < RISK)))


def _standard_error(values: Floats) -> Floats:
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values.std(axis=0, ddof=1) / math.sqrt(len(values)))


def _beyond_rounding(error: Floats, *samples: Floats) -> Floats:
    """Make the error NaN for repeats of one result, which don't show how it would vary."""
    size = np.abs(np.concatenate(samples)).max(axis=0)
    return np.where(error > _ROUNDING * size, error, np.nan)


@functools.cache
def _quantile(freedom: int, risk: float = RISK) -> float:
    return float(stats.t.isf(risk / 2, freedom))
