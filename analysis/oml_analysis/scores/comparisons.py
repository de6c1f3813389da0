"""Which differences between pairs of arms are more than chance."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oml_analysis.reading.study import GROUPS
from oml_analysis.scores.intervals import (
    LEVEL,
    Estimate,
    Floats,
    holm,
    mean,
    paired_test,
    welch_test,
)
from oml_analysis.scores.points import PointResults, grouped

BEST = "best"
REPEATS = "equal repeats"

Rivals = tuple[PointResults, PointResults]

_LARGEST_FAMILY = 30


class Comparison(NamedTuple):
    first: PointResults
    second: PointResults
    learned: int
    difference: Estimate
    """The first's score less the second's."""
    p_uncorrected: float
    over: str
    """`seeds` or `streams` if they are paired, or else `unpaired seeds` or `REPEATS`."""
    observations: int
    p_value: float = math.nan
    """Corrected within its family."""
    family: str = ""


def compare(first: PointResults, second: PointResults) -> Comparison:
    """At the largest count that both have."""
    count = max(_shared_counts(first, second))
    ours, theirs = first.streams_by_seed(count), second.streams_by_seed(count)
    seeds = [seed for seed in ours if seed in theirs]

    def means(streams: dict[int, Floats], of_seeds: Sequence[int]) -> Floats:
        return np.array([mean(streams[seed], 0) for seed in of_seeds])

    if len(seeds) > 1:
        test, over, observed = paired_test, "seeds", (means(ours, seeds), means(theirs, seeds))
    elif seeds and len(ours) == len(theirs) == 1:
        a, b = ours[seeds[0]], theirs[seeds[0]]
        test, over, observed = paired_test, "streams", (a[: len(b)], b[: len(a)])
    else:
        test, over = welch_test, "unpaired seeds"
        observed = means(ours, list(ours)), means(theirs, list(theirs))
    difference, p_value = test(*observed)
    if all(len(values) > 1 and _is_constant(values) for values in observed):
        # Repeats of one result are no evidence of how it would vary.
        difference, p_value, over = Estimate(difference.mean, math.nan, math.nan), math.nan, REPEATS
    return Comparison(first, second, count, difference, p_value, over, min(map(len, observed)))


def _is_constant(values: Floats) -> bool:
    return bool(np.isfinite(values).all() and np.allclose(values, values[0], rtol=1e-9, atol=0))


def against_the_best(points: Sequence[PointResults]) -> list[Comparison]:
    """The best of each kind of test against all its rivals."""
    comparisons = []
    for rivals in _contests(points):
        best = max(rivals, key=_merit)
        comparisons += _family(BEST, [(best, other) for other in rivals if other is not best])
    return comparisons


def leaders(points: Sequence[PointResults]) -> set[PointResults]:
    """The best, and whatever can't be told from it. A point without rivals leads nothing."""
    comparisons = against_the_best(points)
    beaten = [c for c in comparisons if _tells_apart(c)]
    found = {point for c in comparisons for point in c[:2]} - {c.second for c in beaten}
    for c in comparisons:
        # An error that blew up on one seed varies too much for any test to tell it apart.
        ahead = (b.second for b in beaten if b.first is c.first and c.first.is_regression)
        if any(_merit(c.second) < _merit(point) for point in ahead):
            found.discard(c.second)
    return {point for point in found if math.isfinite(_merit(point))}


def _tells_apart(comparison: Comparison) -> bool:
    if comparison.over == REPEATS:
        return abs(comparison.difference.mean) > 1e-9 * abs(_merit(comparison.first))
    return comparison.p_value < 1 - LEVEL


def all_comparisons(points: Sequence[PointResults]) -> list[Comparison]:
    """Each against the best, then the others that share an arm. No two points meet twice."""
    comparisons = against_the_best(points)
    met = {frozenset(comparison[:2]) for comparison in comparisons}
    for group in reversed(GROUPS):
        for (label, _), members in grouped(points, lambda p: (p.label(group), p.metric)).items():  # noqa: B023
            rivals = [pair for pair in _pairs(members) if frozenset(pair) not in met]
            comparisons += _family(f"{group}.{label}", rivals)
    return comparisons


def _contests(points: Sequence[PointResults]) -> list[list[PointResults]]:
    # A learner that shuffles its stream has an easier task, and isn't ranked with the others.
    return list(grouped(points, lambda p: (p.metric, int(p.learned[-1]), p.is_iid)).values())


def _pairs(members: Sequence[PointResults]) -> Iterator[Rivals]:
    ranked = sorted(members, key=_merit, reverse=True)
    pairs = itertools.combinations(ranked, 2)
    # The pairs of a large family would be too many to read. Its best meets the others first.
    kept = itertools.islice(pairs, len(ranked) - 1 if len(ranked) > _LARGEST_FAMILY else None)
    return (pair for pair in kept if _shared_counts(*pair))


def _family(name: str, rivals: Sequence[Rivals]) -> list[Comparison]:
    comparisons = [compare(*pair) for pair in rivals]
    corrected = holm([comparison.p_uncorrected for comparison in comparisons]).tolist()
    return [c._replace(p_value=p, family=name) for c, p in zip(comparisons, corrected, strict=True)]


def _shared_counts(first: PointResults, second: PointResults) -> set[int]:
    return {*first.learned.tolist()} & {*second.learned.tolist()}


def _merit(point: PointResults) -> float:
    score = point.sign * float(point.curves[point.metric].mean[-1])
    return -math.inf if math.isnan(score) else score
