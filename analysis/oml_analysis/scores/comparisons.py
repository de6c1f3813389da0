"""Which differences between pairs of arms are more than chance."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oml_analysis.reading.study import GROUPS
from oml_analysis.scores.intervals import Estimate, holm, t_test
from oml_analysis.scores.points import PointResults, Unit, grouped

BEST = "best"

_LARGEST_FAMILY = 30


class Comparison(NamedTuple):
    first: PointResults
    second: PointResults
    family: str
    """Why the pair is listed: `BEST`, or the arm that both share."""
    learned: int
    over: str
    """What the test ran over, or else why there was none."""
    observations: int
    difference: Estimate
    """The first's score less the second's."""
    p_uncorrected: float
    p_value: float
    """The p-value after correction for the whole study."""


class _Samples(NamedTuple):
    """The scores that a pair is compared on."""

    learned: int
    unit: Unit
    is_paired: bool
    first: list[float]
    second: list[float]


def compare_arms(conditions: Sequence[Sequence[PointResults]]) -> list[list[Comparison]]:
    """Return the comparisons under each condition, corrected together."""
    listed = [list(_listed_pairs(points)) for points in conditions]
    pairs = list(itertools.chain(*listed))
    samples = [_samples(first, second) for first, second, _ in pairs]
    outcomes = np.empty((len(pairs), 4))
    # Pairs of one shape are tested in one call, which is far faster than one by one.
    shapes = [(sample.is_paired, len(sample.first), len(sample.second)) for sample in samples]
    for (is_paired, *_), rows in grouped(range(len(pairs)), shapes.__getitem__).items():
        firsts = np.transpose([samples[row].first for row in rows])
        seconds = np.transpose([samples[row].second for row in rows])
        band, p_values = t_test(firsts, seconds, paired=is_paired)
        outcomes[rows] = np.transpose([*band, p_values])
    corrected = holm(outcomes[:, -1], testable_pairs(conditions)).tolist()
    comparisons = map(_comparison, pairs, samples, outcomes.tolist(), corrected)
    return [list(itertools.islice(comparisons, len(some))) for some in listed]


def testable_pairs(conditions: Sequence[Sequence[PointResults]]) -> int:
    """Count unlisted pairs too, because the scores themselves pick the best and its pairs."""
    total = 0
    for points in conditions:
        seeds = {point for point in points if len(point.runs) > 1}
        streams = {point for point in points if point.has_independent_streams and point.streams > 1}
        total += sum(math.comb(len(some), 2) for some in (seeds, streams))
        total -= math.comb(len(seeds & streams), 2)
    return total


def leaders(points: Sequence[PointResults]) -> set[PointResults]:
    """Return the points with the best mean among their rivals. One without rivals leads nothing."""
    return {
        point
        for ranked in _contests(points)
        for point in ranked
        if len(ranked) > 1 and -math.inf < _merit(point) == _merit(ranked[0])
    }


def _listed_pairs(
    points: Sequence[PointResults],
) -> Iterator[tuple[PointResults, PointResults, str]]:
    """Yield the best with each rival, then the other pairs that share an arm, each only once."""
    met = set()
    for best, *rivals in _contests(points):
        met |= {(best, rival) for rival in rivals}
        yield from ((best, rival, BEST) for rival in rivals)
    for group in reversed(GROUPS):
        for (label, _), members in grouped(points, lambda p: (p.label(group), p.metric)).items():  # noqa: B023
            pairs = itertools.combinations(_ranked(members), 2)
            # The pairs of a large family would be too many to read. Its best's pairs come first.
            most = len(members) - 1 if len(members) > _LARGEST_FAMILY else None
            for first, second in itertools.islice(pairs, most):
                if (first, second) not in met and _shared_counts(first, second):
                    yield first, second, f"{group}.{label}"


def _samples(first: PointResults, second: PointResults) -> _Samples:
    """Take each seed as one observation, unless both arms' streams drew their own weights."""
    count = max(_shared_counts(first, second))
    by_stream = first.has_independent_streams and second.has_independent_streams
    ours, theirs = (point.test_scores(count, by_stream=by_stream) for point in (first, second))
    shared = [key for key in ours if key in theirs]
    is_paired = len(shared) > 1
    scores = ([own[key] for key in (shared if is_paired else own)] for own in (ours, theirs))
    return _Samples(count, "independent streams" if by_stream else "seeds", is_paired, *scores)


def _comparison(
    pair: tuple[PointResults, PointResults, str],
    samples: _Samples,
    outcome: Sequence[float],
    corrected: float,
) -> Comparison:
    difference, p_value = Estimate(*outcome[:3]), outcome[3]
    over = samples.unit if samples.is_paired else f"unpaired {samples.unit}"
    if (size := min(len(samples.first), len(samples.second))) == 1:
        over = "one seed" if samples.unit == "seeds" else "one stream"
    elif math.isnan(p_value):
        over = "equal repeats" if math.isfinite(difference.mean) else "diverged"
    return Comparison(*pair, samples.learned, over, size, difference, p_value, corrected)


def _contests(points: Sequence[PointResults]) -> list[list[PointResults]]:
    # A learner that shuffles its stream has an easier problem, and isn't ranked with the others.
    rivals = grouped(points, lambda p: (p.metric, int(p.learned[-1]), p.is_iid))
    return list(map(_ranked, rivals.values()))


def _ranked(points: Sequence[PointResults]) -> list[PointResults]:
    return sorted(points, key=_merit, reverse=True)


def _shared_counts(first: PointResults, second: PointResults) -> set[int]:
    return set(first.learned.tolist()) & set(second.learned.tolist())


def _merit(point: PointResults) -> float:
    scores = point.test_scores(point.learned[-1]).values()
    merit = point.sign * sum(scores) / len(scores)
    return -math.inf if math.isnan(merit) else merit
