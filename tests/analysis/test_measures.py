"""comparisons.csv, continual.csv and compute.csv, on cases worked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from oml_analysis.reading.study import FinishedRun
from oml_analysis.scores.comparisons import compare, leaders
from oml_analysis.scores.points import PointResults
from oml_analysis.tables import measures, scores
from oml_analysis.tables.formats import to_latex
from support.studies import FakePoint, scoring

NAN = np.nan
SEEDS = (0, 1, 2)
ARMS = [
    scoring([0.50, 0.70, 0.90], "oml"),
    scoring([0.39, 0.60, 0.81], "srnn"),
    scoring([0.60, 0.60, 0.60], "anml"),
]


def in_memory(by_seed):
    """A point from `{seed: each stream's accuracy}`."""
    config = {"online": {"kind": "sgd"}}
    runs = [
        FinishedRun(
            {"seed": seed},
            {"learned": np.array([5]), "test_accuracy": np.array([streams], ndmin=2)},
            {"metric": "test_accuracy"},
            config,
        )
        for seed, streams in by_seed.items()
    ]
    return PointResults("arm", "sgd", {}, runs)


def test_pairing_shows_a_steady_gain_that_the_spread_between_seeds_hides(viewed):
    steady, unsteady, rest = measures.comparisons(viewed(ARMS, SEEDS)).records
    # The differences are 0.11, 0.10 and 0.09, so t = 17.32, which gives p = 0.00332.
    assert steady == {
        "first": "oml/sgd",
        "second": "srnn/sgd",
        "difference": pytest.approx(0.1),
        "ci_low": pytest.approx(0.1 - 0.02484, abs=1e-5),
        "ci_high": pytest.approx(0.1 + 0.02484, abs=1e-5),
        "p_value": pytest.approx(2 * 0.00332, abs=1e-5),
        "p_uncorrected": pytest.approx(0.00332, abs=1e-5),
        "family": "best",
        "metric": "test_accuracy",
        "learned": 50,
        "ci_over": "seeds",
        "observations": 3,
        "condition": "",
    }
    assert (unsteady["second"], unsteady["p_value"] > 0.4) == ("anml/sgd", True)
    assert rest["family"] == "online.sgd"


def test_bold_marks_the_best_and_what_cannot_be_told_from_it(viewed):
    shuffled = scoring(0.99, "oml", "oracle")
    lines = to_latex(scores.final_scores(viewed([*ARMS, shuffled], SEEDS))).splitlines()
    bold = [line.split(" & ")[:2] for line in lines if r"\textbf" in line]
    assert bold == [["OML", "Online SGD"], ["ANML", "Online SGD"]]


@pytest.mark.parametrize("arms", [2, 6])
def test_an_arm_as_good_as_any_is_bold_at_least_95_times_in_100(arms):
    generator, trials = np.random.default_rng(arms), 500
    missed = 0
    for by_arm in generator.normal(0.7, 0.02, (trials, arms, 3, 1)):
        points = [in_memory(dict(enumerate(by_seed))) for by_seed in by_arm]
        missed += points[0] not in leaders(points)
    assert 0 < missed <= 0.05 * trials


def test_one_seed_is_compared_stream_by_stream_and_its_table_says_so(viewed):
    ours, theirs = np.random.default_rng(0).uniform([[[0.5]], [[0.3]]], 0.7, (2, 1, 6))
    view = viewed([scoring(ours, "oml"), scoring(theirs, "srnn")])
    [record] = measures.comparisons(view).records
    assert record["p_value"] == pytest.approx(stats.ttest_rel(ours[0], theirs[0]).pvalue)
    assert record["ci_over"] == "streams"
    for table in (scores.final_scores, measures.comparisons, measures.continual):
        assert "leaves out the variation between pretrainings" in table(view).caption


def test_an_arm_with_one_finished_seed_is_not_tested_against_one_with_more():
    found = compare(in_memory({0: [0.6, 0.61], 1: [0.8, 0.8]}), in_memory({0: [0.65, 0.67]}))
    assert (found.difference.mean, np.isnan(found.p_uncorrected)) == (pytest.approx(0.0425), True)


def test_repeats_of_one_result_get_no_p_value():
    points = [in_memory(dict.fromkeys(SEEDS, (score,))) for score in (0.7501, 0.75)]
    assert np.isnan(compare(*points).p_uncorrected)
    assert leaders(points) == {points[0]}


def test_an_error_that_blew_up_is_not_bold(viewed):
    errors = {"oml": [0.010, 0.011, 0.012], "srnn": [0.50, 0.51, 0.52], "scratch": [40, 900, 1e6]}
    points = [
        FakePoint(
            arm,
            dataset="sine",
            arrays={"test_mse": np.multiply.outer(e, np.ones((3, 6))).__getitem__},
        )
        for arm, e in errors.items()
    ]
    assert [point.pretrain for point in leaders(viewed(points, SEEDS).selected)] == ["oml"]


def test_seeds_without_partners_are_compared_unpaired():
    first, second = in_memory({0: [0.5], 1: [0.7]}), in_memory({2: [0.2], 3: [0.3], 4: [0.1]})
    expected = stats.ttest_ind([0.5, 0.7], [0.2, 0.3, 0.1], equal_var=False)
    assert compare(first, second).p_uncorrected == pytest.approx(expected.pvalue)


def test_arms_that_stop_at_other_counts_meet_at_the_last_shared_one(viewed):
    view = viewed([FakePoint(), FakePoint("scratch", learned=(10, 50))], SEEDS)
    assert [record["learned"] for record in measures.comparisons(view).records] == [50]


def continual(viewed, by_count, **options):
    arrays = {"forgetting": by_count, "final_task_score": np.tile(by_count[-1], (6, 1))}
    point = FakePoint(arrays=arrays, **{"learned": (1, 2, 3)} | options)
    [record] = measures.continual(viewed([point], (0, 1))).records
    return SimpleNamespace(**record)


# The manual's example.
ACCURACIES = [[0.8, NAN, NAN], [0.9, 0.7, NAN], [0.5, 0.6, 1.0]]


def test_the_measures_of_the_manuals_example(viewed):
    found = continual(viewed, ACCURACIES)
    assert found.average_accuracy == pytest.approx(0.7)
    assert found.incremental_accuracy == pytest.approx((0.8 + 0.8 + 0.7) / 3)
    assert found.forgetting == pytest.approx(((0.9 - 0.5) + (0.7 - 0.6)) / 2)
    assert found.backward_transfer == pytest.approx(((0.5 - 0.8) + (0.6 - 0.7)) / 2)
    assert found.forgetting_ci_low == found.forgetting_ci_high == found.forgetting


def test_on_errors_forgetting_is_a_rise_and_transfer_a_fall(viewed):
    found = continual(viewed, ACCURACIES, dataset="sine")
    assert (found.average_error, np.isnan(found.average_accuracy)) == (pytest.approx(0.7), True)
    assert found.forgetting == pytest.approx(((0.5 - 0.8) + (0.6 - 0.7)) / 2)
    assert found.backward_transfer == pytest.approx(((0.8 - 0.5) + (0.7 - 0.6)) / 2)


def test_tasks_that_were_scored_once_take_no_part_in_forgetting(viewed):
    found = continual(viewed, [[0.9, 0.7, NAN, NAN], [0.5, 0.7, 0.1, 0.1]], learned=(2, 4))
    assert (found.forgetting, found.backward_transfer) == pytest.approx((0.2, -0.2))


def test_a_learner_that_shuffles_has_no_forgetting(viewed):
    found = continual(viewed, [[NAN] * 3, [NAN] * 3, [0.5, 0.6, 1.0]], online="oracle")
    assert found.average_accuracy == pytest.approx(0.7)
    assert np.isnan([found.forgetting, found.backward_transfer]).all()


def test_compute_counts_the_arm_that_a_pretraining_starts_from(viewed):
    attributes = {"start_samples": 500, "start_seconds": 30.0, "encoder_parameters": 77}
    points = [FakePoint(axes={"lr": lr}, attributes=attributes) for lr in (1, 2)]
    [record] = measures.compute(viewed(points, SEEDS)).records
    assert list(record.values()) == ["oml", "sgd", 77, 1500, 90, 2, "cpu", 2, ""]
