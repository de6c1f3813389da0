from functools import partial

import numpy as np
import pytest
from scipy import stats

from oml_analysis.scores.intervals import holm, t_band, t_estimate, t_test
from support.studies import point_of

TRIALS = 20_000
paired_test, unpaired_test = (partial(t_test, paired=paired) for paired in (True, False))


def across_seeds(scores, **evaluation):
    """Return the band that a point gives `scores[seed, stream, column]`."""
    return point_of(dict.fromkeys(range(len(scores)), 0), **evaluation).band(np.asarray(scores))


def test_an_interval_worked_by_hand():
    # The standard error is 1/sqrt(3), and the tables give t = 4.303 for two degrees of freedom.
    assert t_estimate([1, 2, 3]) == pytest.approx((2, 2 - 2.4843, 2 + 2.4843), abs=1e-3)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_intervals_cover_the_true_accuracy_95_times_in_100(seeds):
    generator = np.random.default_rng(seeds)
    of_pretrainings = generator.beta(80, 20, (seeds, 1, TRIALS))
    scores = generator.binomial(250, of_pretrainings, (seeds, 10, TRIALS)) / 250
    _, low, high = across_seeds(scores)
    assert np.mean((low <= 0.8) & (high >= 0.8)) == pytest.approx(0.95, abs=0.007)


def test_one_seeds_interval_covers_that_seeds_accuracy():
    scores = np.random.default_rng(0).binomial(250, 0.8, (1, 10, TRIALS)) / 250
    _, low, high = across_seeds(scores)
    assert np.mean((low <= 0.8) & (high >= 0.8)) == pytest.approx(0.95, abs=0.007)


def test_skewed_errors_are_covered_less_often_as_the_manual_says():
    errors = np.random.default_rng(0).lognormal(0, 0.5, (3, TRIALS))
    _, low, high = t_band(errors)
    truth = np.exp(0.5**2 / 2)
    assert np.mean((low <= truth) & (high >= truth)) == pytest.approx(0.93, abs=0.007)


def test_streams_of_one_seed_are_one_observation():
    streams_differ = np.tile([[0.0, 0.8], [0.2, 1.0]], 25)
    assert across_seeds(streams_differ[..., None]).at(0) == pytest.approx((0.5, 0, 1))


def test_independent_streams_of_all_seeds_are_an_observation_each():
    scores = np.random.default_rng(0).normal(0.7, 0.02, (2, 3, 1))
    expected = stats.ttest_1samp(scores.ravel(), 0).confidence_interval()
    assert across_seeds(scores, reset="network").at(0)[1:] == pytest.approx(tuple(expected))


def test_an_interval_stays_within_what_is_possible():
    assert t_estimate([0.1, 0.9], (0, 1)) == (0.5, 0, 1)


def test_one_stream_gives_no_interval():
    np.testing.assert_equal(tuple(across_seeds([[[0.7]]]).at(0)), (0.7, np.nan, np.nan))


def test_a_diverged_stream_spoils_only_its_own_column():
    band = t_band(np.array([[1, 1], [np.inf, 2], [3, 3]]))
    np.testing.assert_equal(np.transpose(band), [(np.inf, np.nan, np.nan), t_estimate([1, 2, 3])])


def test_huge_errors_are_not_summed_in_single_precision():
    band = across_seeds(np.full((2, 4, 1), 3e38, dtype=np.float32))
    assert band.at(0).mean == pytest.approx(3e38)


def test_the_paired_test_agrees_with_scipys():
    first, second = np.random.default_rng(0).normal(size=(2, 5, 3))
    (band, p_values), expected = paired_test(first, second), stats.ttest_rel(first, second)
    np.testing.assert_allclose(p_values, expected.pvalue)
    np.testing.assert_allclose(band[1:], expected.confidence_interval())


def test_the_unpaired_test_has_welchs_statistic_and_the_smaller_samples_freedom():
    first, second = np.random.default_rng(0).normal(size=(2, 5, 4))
    statistic = stats.ttest_ind(first, second[:3], equal_var=False).statistic
    _, p_values = unpaired_test(first, second[:3])
    np.testing.assert_allclose(p_values, 1 - abs(statistic) / np.sqrt(2 + statistic**2))


@pytest.mark.parametrize("wobble", [0, 1e-16, 1e-12, 1e-7])
def test_scores_that_tie_or_differ_by_rounding_get_no_interval_and_no_p(wobble):
    steady = 0.7 + wobble * np.array([[0], [1], [3]])
    shared = np.array([[0.1], [0.2], [0.05]])
    assert np.isnan(t_band(steady)[1:]).all()
    for band, p_value in (
        paired_test(steady + shared, shared),
        paired_test(shared, shared),
        unpaired_test(steady, steady[:2] - 0.1),
    ):
        assert np.isnan([band.low, band.high, p_value]).all()


def test_no_p_is_zero_however_many_seeds_agree():
    first = np.random.default_rng(0).normal(0.9, 1e-3, (300, 1))
    assert 0 < paired_test(first, np.zeros((300, 1)))[1] < 1e-300


def test_holms_correction_worked_by_hand():
    p_values = [0.04, 0.01, np.nan, 0.03, 0.6]
    np.testing.assert_allclose(holm(p_values, 4), [0.09, 0.04, np.nan, 0.09, 0.6])
    np.testing.assert_allclose(holm(p_values, 10), [0.32, 0.1, np.nan, 0.27, 1])
