"""Which differences between pairs of arms are more than chance."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oml_analysis.reading.study import GROUPS
from oml_analysis.scores.intervals import Estimate, holm, paired_test, unpaired_test
from oml_analysis.scores.points import PointResults, grouped

BEST = "best"
PAIRED, UNPAIRED = "seeds", "unpaired seeds"
ONE_SEED, REPEATS, DIVERGED = "one seed", "equal repeats", "diverged"

_LARGEST_FAMILY = 30


class Comparison(NamedTuple):
    first: PointResults
    second: PointResults
    family: str
    """Why the pair is listed: `BEST`, or the arm that both share."""
    learned: int
    over: str
    """`PAIRED` or `UNPAIRED` after a test. Otherwise it says why there was none."""
    observations: int
    difference: Estimate
    """The first's score less the second's."""
    p_uncorrected: float
    p_value: float
    """The p-value after correction for the whole study."""


class _Samples(NamedTuple):
    """The seeds' scores that a pair is compared on."""

    learned: int
    over: str
    first: list[float]
    second: list[float]


def compare_arms(conditions: Sequence[Sequence[PointResults]]) -> list[list[Comparison]]:
    """Return the comparisons under each condition, corrected together."""
    listed = [list(_listed_pairs(points)) for points in conditions]
    pairs = list(itertools.chain(*listed))
    samples = [_samples(first, second) for first, second, _ in pairs]
    outcomes = np.empty((len(pairs), 4))
    # Pairs with as many seeds are tested in one call, which is far faster than one by one.
    shapes = [(sample.over, len(sample.first), len(sample.second)) for sample in samples]
    for (over, *_), rows in grouped(range(len(pairs)), shapes.__getitem__).items():
        firsts = np.transpose([samples[row].first for row in rows])
        seconds = np.transpose([samples[row].second for row in rows])
        band, p_values = (paired_test if over == PAIRED else unpaired_test)(firsts, seconds)
        outcomes[rows] = np.transpose([*band, p_values])
    corrected = holm(outcomes[:, -1], testable_pairs(conditions)).tolist()
    comparisons = map(_comparison, pairs, samples, outcomes.tolist(), corrected)
    return [list(itertools.islice(comparisons, len(some))) for some in listed]


def testable_pairs(conditions: Sequence[Sequence[PointResults]]) -> int:
    """Count unlisted pairs too, because the scores themselves pick the best and its pairs."""
    return sum(math.comb(sum(len(p.runs) > 1 for p in points), 2) for points in conditions)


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
    """A seed is one observation, because all its streams share one set of weights."""
    count = max(_shared_counts(first, second))
    ours, theirs = first.seed_scores[count], second.seed_scores[count]
    if len(seeds := [seed for seed in ours if seed in theirs]) > 1:
        return _Samples(count, PAIRED, [ours[s] for s in seeds], [theirs[s] for s in seeds])
    return _Samples(count, UNPAIRED, list(ours.values()), list(theirs.values()))


def _comparison(
    pair: tuple[PointResults, PointResults, str],
    samples: _Samples,
    outcome: Sequence[float],
    corrected: float,
) -> Comparison:
    difference, p_value = Estimate(*outcome[:3]), outcome[3]
    over, seeds = samples.over, min(len(samples.first), len(samples.second))
    if math.isnan(p_value):
        over = ONE_SEED if seeds == 1 else REPEATS if math.isfinite(difference.mean) else DIVERGED
    return Comparison(*pair, samples.learned, over, seeds, difference, p_value, corrected)


def _contests(points: Sequence[PointResults]) -> list[list[PointResults]]:
    # A learner that shuffles its stream has an easier task, and isn't ranked with the others.
    rivals = grouped(points, lambda p: (p.metric, int(p.learned[-1]), p.is_iid))
    return list(map(_ranked, rivals.values()))


def _ranked(points: Sequence[PointResults]) -> list[PointResults]:
    return sorted(points, key=_merit, reverse=True)


def _shared_counts(first: PointResults, second: PointResults) -> set[int]:
    return first.seed_scores.keys() & second.seed_scores.keys()


def _merit(point: PointResults) -> float:
    scores = point.seed_scores[int(point.learned[-1])].values()
    merit = point.sign * sum(scores) / len(scores)
    return -math.inf if math.isnan(merit) else merit
