"""Means with Student's 95% intervals, and tests of the difference between two means."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]
Limits = tuple[float, float]

LEVEL = 0.95
ACCURACIES: Limits = (0.0, 1.0)
ERRORS: Limits = (0.0, math.inf)
UNLIMITED: Limits = (-math.inf, math.inf)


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
    With one seed its streams are the observations instead.
    """
    values = np.asarray(scores, dtype=np.float64)
    return t_band(values[0] if len(values) == 1 else mean(values, axis=1), limits)


def t_band(values: Floats, limits: Limits = UNLIMITED) -> Band:
    """From `values[observation, column]`. A lone or infinite observation gives no interval."""
    centre, margin = mean(values, axis=0), _quantile(len(values) - 1) * _standard_error(values)
    return Band(centre, np.clip(centre - margin, *limits), np.clip(centre + margin, *limits))


def t_estimate(values: ArrayLike, limits: Limits = UNLIMITED) -> Estimate:
    return t_band(np.asarray(values, dtype=np.float64)[:, None], limits).at(0)


def paired_test(first: Floats, second: Floats) -> tuple[Estimate, float]:
    """The mean of `first - second`, and the two-sided p-value of Student's paired test."""
    with np.errstate(invalid="ignore"):
        differences = first - second
    return _test(float(mean(differences, 0)), float(_standard_error(differences)), len(first) - 1)


def welch_test(first: Floats, second: Floats) -> tuple[Estimate, float]:
    """The same for observations that have no partners."""
    difference = float(mean(first, 0)) - float(mean(second, 0))
    errors = [float(_standard_error(values)) for values in (first, second)]
    if not 0 < (error := math.hypot(*errors)) < math.inf:
        return _test(difference, error, 1)
    shares = ((e / error) ** 4 / (len(v) - 1) for e, v in zip(errors, (first, second), strict=True))
    return _test(difference, error, 1 / sum(shares))


def holm(p_values: ArrayLike) -> Floats:
    """Corrected so that the chance of any false finding among them stays within the level."""
    raw = np.asarray(p_values, dtype=np.float64)
    rising = np.argsort(raw)[: np.count_nonzero(~np.isnan(raw))]
    corrected = raw.copy()
    corrected[rising] = np.maximum.accumulate(raw[rising] * np.arange(len(rising), 0, -1))
    return np.minimum(corrected, 1.0)


def _test(difference: float, error: float, freedom: float) -> tuple[Estimate, float]:
    margin = _quantile(freedom) * error
    if error == 0:
        p_value = float(difference == 0)
    else:
        p_value = 2 * float(special.stdtr(freedom, -abs(difference) / error))
    return Estimate(difference, difference - margin, difference + margin), p_value


def _standard_error(values: Floats) -> Floats:
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        # Taken about the first value, so that equal values give exactly 0.
        return np.asarray((values - values[0]).std(axis=0, ddof=1) / math.sqrt(len(values)))


def _quantile(freedom: float) -> float:
    return float(special.stdtrit(freedom, (1 + LEVEL) / 2)) if freedom > 0 else math.nan
