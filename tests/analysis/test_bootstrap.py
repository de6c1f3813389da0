import itertools

import numpy as np
import pytest

from oml_analysis.scores.bootstrap import across_seeds, bootstrap


def interval(values):
    return bootstrap(np.array(values, dtype=float)[:, None]).at(0)


def test_the_interval_cuts_the_tails_of_all_possible_resamples():
    values = [0.3, 1.1, 1.7, 2.9, 4.3, 9.7]
    exact = np.array(list(itertools.product(values, repeat=len(values)))).mean(axis=1)
    mean, low, high = interval(values)
    assert mean == pytest.approx(20 / 6)
    assert (exact < low).mean() == pytest.approx(0.025, abs=0.008)
    assert (exact > high).mean() == pytest.approx(0.025, abs=0.008)


def test_a_large_sample_gives_the_normal_interval():
    values = np.random.default_rng(0).normal(5, 2, 400)
    mean, low, high = interval(values)
    half_width = 1.96 * values.std() / 20
    assert (mean - low, high - mean) == pytest.approx((half_width, half_width), rel=0.07)


def test_intervals_cover_the_true_mean_95_times_in_100():
    _, low, high = bootstrap(np.random.default_rng(1).normal(size=(100, 1000)))
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.02)


def test_several_seeds_are_resampled_whole():
    # Pooling the streams would narrow the first interval, and widen the second.
    seeds_differ = np.repeat([[0.2], [0.6]], 50, axis=1)
    streams_differ = np.tile([0.0, 1.0], (2, 25))
    assert across_seeds(seeds_differ[..., None]).at(0) == pytest.approx((0.4, 0.2, 0.6))
    assert across_seeds(streams_differ[..., None]).at(0) == pytest.approx((0.5, 0.5, 0.5))


def test_one_seed_resamples_its_streams():
    assert across_seeds([[[0.0], [1.0]]]).at(0) == (0.5, 0.0, 1.0)


def test_one_stream_gives_no_interval():
    np.testing.assert_equal(tuple(across_seeds([[[0.7]]]).at(0)), (0.7, np.nan, np.nan))


def test_a_diverged_stream_spoils_only_its_own_column():
    values = np.ones((20, 2))
    values[3, 0] = np.inf
    band = bootstrap(values)
    assert band.at(0) == pytest.approx((np.inf, 1, np.inf))
    assert band.at(1) == pytest.approx((1, 1, 1))


def test_huge_errors_are_not_summed_in_single_precision():
    band = across_seeds(np.full((2, 4, 1), 3e38, dtype=np.float32))
    assert band.at(0) == pytest.approx((3e38, 3e38, 3e38))
