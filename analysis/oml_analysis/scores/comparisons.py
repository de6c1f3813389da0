"""Which differences between pairs of arms are more than chance."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from oml_analysis.reading.study import GROUPS
from oml_analysis.scores.intervals import RISK, Estimate, holm, holm_risk, t_test
from oml_analysis.scores.points import PointResults, grouped

BEST = "best"
BASELINE = "baseline"

_LARGEST_FAMILY = 30


class Comparison:
    """Two points and the scores that they are compared on. `compare_arms` adds the outcome."""

    difference: Estimate
    """The first's score less the second's, with the 95% interval of this pair alone."""
    corrected: Estimate
    """The difference with an interval that leaves out 0 exactly if `p_value` is below 0.05."""
    corrected_level: float
    p_uncorrected: float
    p_value: float
    """The p-value after correction for the whole study."""

    def __init__(self, first: PointResults, second: PointResults, family: str) -> None:
        self.first, self.second = first, second
        self.family = family
        """Why the pair is listed: `BEST`, `BASELINE`, or the arm that both share."""
        self.learned = max(shared_counts(first, second))
        # Each seed is one observation, unless both arms' streams drew their own weights.
        self.by_stream = first.has_independent_streams and second.has_independent_streams
        scores = [p.test_scores(self.learned, by_stream=self.by_stream) for p in (first, second)]
        shared = [key for key in scores[0] if key in scores[1]]
        self.is_paired = len(shared) > 1
        self.samples = [[own[key] for key in (shared if self.is_paired else own)] for own in scores]
        self.observations = min(map(len, self.samples))

    @property
    def is_tested(self) -> bool:
        return not math.isnan(self.p_value)

    @property
    def differs(self) -> bool:
        return self.p_value < RISK

    @property
    def over(self) -> str:
        """What the test ran over, or else why there was none."""
        if self.observations == 1:
            return "one stream" if self.by_stream else "one seed"
        if not self.is_tested:
            return "equal repeats" if math.isfinite(self.difference.mean) else "diverged"
        unit = "independent streams" if self.by_stream else "seeds"
        return unit if self.is_paired else f"unpaired {unit}"


def compare_arms(conditions: Sequence[Sequence[PointResults]]) -> list[list[Comparison]]:
    """Return the comparisons under each condition, corrected together."""
    listed = [list(_listed_pairs(points)) for points in conditions]
    every = list(itertools.chain(*listed))
    run_tests(every, every, testable_pairs(conditions))
    return listed


def run_tests(comparisons: Sequence[Comparison], listed: Sequence[Comparison], tests: int) -> None:
    """Add each comparison's outcome, corrected for so many tests.

    Only the `listed` ones rank in the correction, so a further pair changes no other's p-value.
    """
    # Pairs of one shape are tested in one call, which is far faster than one by one.
    for alike in grouped(comparisons, lambda c: (c.is_paired, *map(len, c.samples))).values():
        firsts, seconds = (np.transpose([c.samples[side] for c in alike]) for side in (0, 1))
        band, p_values = t_test(firsts, seconds, paired=alike[0].is_paired)
        for index, comparison in enumerate(alike):
            comparison.difference, comparison.p_uncorrected = band.at(index), p_values.item(index)
    among = [c.p_uncorrected for c in listed]
    risk = holm_risk(among, tests)
    corrected = holm([c.p_uncorrected for c in comparisons], tests, among)
    for c, p_value in zip(comparisons, corrected.tolist(), strict=True):
        c.p_value, c.corrected_level = p_value, 1 - risk
        centre, low, high = c.difference.at_risk(risk, c.observations - 1)
        widest = c.first.limits[1]
        c.corrected = Estimate(centre, max(low, -widest), min(high, widest))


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
    contested = [ranked for ranked in contests(points) if len(ranked) > 1]
    return {p for ranked in contested for p in ranked if -math.inf < merit(p) == merit(ranked[0])}


def _listed_pairs(points: Sequence[PointResults]) -> Iterator[Comparison]:
    """Yield the best with each rival, then the other pairs that share an arm, each only once."""
    met = set()
    for best, *rivals in contests(points):
        met |= {(best, rival) for rival in rivals}
        yield from (Comparison(best, rival, BEST) for rival in rivals)
    for group in reversed(GROUPS):
        for (label, _), members in grouped(points, lambda p: (p.label(group), p.metric)).items():  # noqa: B023
            pairs = itertools.combinations(_ranked(members), 2)
            # The pairs of a large family would be too many to read. Its best's pairs come first.
            most = len(members) - 1 if len(members) > _LARGEST_FAMILY else None
            for first, second in itertools.islice(pairs, most):
                if (first, second) not in met and shared_counts(first, second):
                    yield Comparison(first, second, f"{group}.{label}")


def contests(points: Sequence[PointResults]) -> list[list[PointResults]]:
    """Return each group of rivals, with the best first."""
    # A learner that shuffles its stream has an easier problem, and isn't ranked with the others.
    rivals = grouped(points, lambda p: (p.metric, int(p.learned[-1]), p.is_iid))
    return list(map(_ranked, rivals.values()))


def _ranked(points: Sequence[PointResults]) -> list[PointResults]:
    return sorted(points, key=merit, reverse=True)


def shared_counts(first: PointResults, second: PointResults) -> set[int]:
    return set(first.learned.tolist()) & set(second.learned.tolist())


def merit(point: PointResults) -> float:
    """Return the mean final score, negated if it is an error."""
    scores = point.test_scores(point.learned[-1]).values()
    signed = point.sign * sum(scores) / len(scores)
    return -math.inf if math.isnan(signed) else signed
