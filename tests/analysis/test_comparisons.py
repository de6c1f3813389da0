"""Which pairs get a test, and how often studies of equal arms find a difference."""

import itertools

import numpy as np
import pytest
from scipy import stats

from oml_analysis.scores.comparisons import compare_arms, leaders
from oml_analysis.scores.intervals import t_test
from oml_analysis.tables import differences
from support.studies import point_of, scoring


def equal_arms(generator, encoders, learners, seeds, conditions):
    """Arms of one seed share their streams, and an encoder's learners share its luck."""
    scores = (
        generator.normal(0.7, 0.03, (conditions, 1, 1, seeds, 4))
        + generator.normal(0, 0.02, (1, encoders, 1, seeds, 1))
        + generator.normal(0, 0.01, (conditions, encoders, learners, seeds, 4))
    )
    pairs = list(itertools.product(range(encoders), range(learners)))
    return [
        [point_of(dict(enumerate(by_arm[p])), *map(str, p)) for p in pairs] for by_arm in scores
    ]


def test_at_most_5_in_100_whole_studies_of_equal_arms_find_a_difference():
    generator, trials = np.random.default_rng(0), 100
    shapes = [(2, 1, 1), (3, 1, 4), (3, 2, 2), (5, 4, 1), (20, 1, 1)]
    found = np.zeros((5, len(shapes)))
    for seeds, column, _ in itertools.product(range(1, 6), range(len(shapes)), range(trials)):
        encoders, learners, conditions = shapes[column]
        study = equal_arms(generator, encoders, learners, seeds, conditions)
        found[seeds - 1, column] += any(c.p_value < 0.05 for s in compare_arms(study) for c in s)
    assert not found[0].any()
    assert 0.02 < found[1:].mean() / trials <= 0.05
    assert found.sum(axis=0).max() <= stats.binom.ppf(0.99, 4 * trials, 0.05)


def test_that_also_holds_where_some_arms_streams_are_whole_repeats():
    generator, trials, found = np.random.default_rng(0), 150, []
    for seeds, (repeating, sharing) in itertools.product((1, 3), [(2, 0), (6, 0), (3, 3)]):
        for _ in range(trials):
            arms = repeating + sharing
            scores = generator.normal(0.7, 0.03, (seeds, 4))
            scores = scores + generator.normal(0, 0.01, (arms, seeds, 4))
            scores[repeating:] += generator.normal(0, 0.05, (sharing, seeds, 1))
            resets = ["network"] * repeating + ["head"] * sharing
            points = [
                point_of(dict(enumerate(own)), str(arm), reset=resets[arm])
                for arm, own in enumerate(scores)
            ]
            found.append(any(c.p_value < 0.05 for c in compare_arms([points])[0]))
    assert 0.02 < np.mean(found) <= 0.05


@pytest.mark.parametrize("seeds", [1, 2])
def test_only_two_arms_with_independent_streams_are_tested_across_them(seeds):
    scores = np.random.default_rng(0).normal([[[0.8]], [[0.7]], [[0.6]]], 0.02, (3, seeds, 4))
    resets = ("network", "network", "head")
    points = [point_of(dict(enumerate(scores[n])), str(n), reset=resets[n]) for n in range(3)]
    [[alike, *mixed]] = compare_arms([points])
    assert (alike.over, alike.observations) == ("independent streams", 4 * seeds)
    expected = stats.ttest_rel(scores[0].ravel(), scores[1].ravel()).pvalue
    assert alike.p_uncorrected == pytest.approx(expected)
    assert alike.p_value == pytest.approx(expected * (1 if seeds == 1 else 3))
    assert [c.over for c in mixed] == ["one seed" if seeds == 1 else "seeds"] * 2


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_the_small_p_values_that_a_correction_relies_on_are_no_more_common_than_they_say(seeds):
    generator, trials = np.random.default_rng(seeds), 200_000
    wide, narrow = generator.normal(0.7, [[[0.03]], [[0.01]]], (2, 5, trials))
    paired = t_test(wide[:seeds], narrow[:seeds], paired=True)
    for _, p_values in (paired, t_test(wide[:2], narrow, paired=False)):
        for level in (0.05, 0.05 / 190):
            assert np.sum(p_values < level) <= stats.binom.ppf(0.999, trials, level)


def test_a_real_difference_is_found_among_many_arms():
    generator = np.random.default_rng(0)
    [points] = equal_arms(generator, 9, 1, 5, 1)
    better = point_of({s: v + 0.3 for s, v in points[0].test_scores(5).items()}, "better")
    [comparisons] = compare_arms([[*points[1:], better]])
    assert [c.p_value < 0.05 for c in comparisons] == [c.first is better for c in comparisons]


def test_the_correction_counts_unlisted_pairs_and_every_condition(viewed):
    generator = np.random.default_rng(0)
    points = [
        scoring(generator.normal(0.2 * n, 0.001, 3), arm, arm, evaluation={"train_samples": shots})
        for shots, arms in ((1, "abcd"), (15, "efgh"))
        for n, arm in enumerate(arms, 1)
    ]
    records = differences.comparisons(viewed(points, (0, 1, 2))).records
    smallest = min(records, key=lambda record: record["p_uncorrected"])
    assert len(records) == 6
    assert smallest["p_value"] == pytest.approx(12 * smallest["p_uncorrected"])


@pytest.mark.parametrize(
    ("first", "second", "over", "is_tested"),
    [
        ({0: 0.5, 1: 0.7, 2: 0.1}, {0: 0.2, 1: 0.3}, "seeds", True),
        ({0: 0.5, 1: 0.7}, {1: 0.2, 2: 0.3, 3: 0.1}, "unpaired seeds", True),
        ({0: [0.6, 0.61], 1: [0.8, 0.8]}, {0: [0.15, 0.17]}, "one seed", False),
        ({0: 0.7501, 1: 0.7501}, {0: 0.75, 1: 0.75}, "equal repeats", False),
        ({0: 0.5, 1: 0.7}, {0: 0.4, 1: 0.6}, "equal repeats", False),
        ({0: np.inf, 1: 0.7}, {0: 0.4, 1: 0.6}, "diverged", False),
    ],
)
def test_a_pair_names_its_test_or_why_it_had_none(first, second, over, is_tested):
    points = [point_of(first, "a"), point_of(second, "b")]
    [[found]] = compare_arms([points])
    assert found.over == over
    assert list(np.isfinite([found.p_value, found.difference.low])) == [is_tested] * 2
    assert leaders(points) == {points[0]}
