"""comparisons.csv, continual.csv and compute.csv, on cases worked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from oml_analysis.tables import differences, measures, scores
from oml_analysis.tables.latex import to_latex
from support.studies import FakePoint, scoring

NAN = np.nan
SEEDS = (0, 1, 2)
ARMS = [
    scoring([0.50, 0.70, 0.90], "oml"),
    scoring([0.39, 0.60, 0.81], "srnn"),
    scoring([0.60, 0.60, 0.60], "anml"),
]


def test_pairing_shows_a_steady_gain_that_the_spread_between_seeds_hides(viewed):
    steady, unsteady, rest = differences.comparisons(viewed(ARMS, SEEDS)).records
    # The differences are 0.11, 0.10 and 0.09, so t = 17.32, which gives p = 0.00332.
    assert steady.pop("corrected_low") < steady["ci_low"]
    assert steady.pop("corrected_high") > steady["ci_high"]
    assert steady == {
        "first": "oml/sgd",
        "second": "srnn/sgd",
        "difference": pytest.approx(0.1),
        "ci_low": pytest.approx(0.1 - 0.02484, abs=1e-5),
        "ci_high": pytest.approx(0.1 + 0.02484, abs=1e-5),
        "p_value": pytest.approx(3 * 0.00332, abs=2e-5),
        "p_uncorrected": pytest.approx(0.00332, abs=1e-5),
        "family": "best",
        "metric": "test_accuracy",
        "learned": 50,
        "ci_over": "seeds",
        "observations": 3,
        "first_tuned_on": "validation",
        "second_tuned_on": "validation",
        "condition": "",
    }
    assert (unsteady["second"], unsteady["p_value"] > 0.4) == ("anml/sgd", True)
    assert rest["family"] == "online.sgd"


@pytest.mark.parametrize("seeds", [(0,), SEEDS])
def test_bold_marks_the_best_mean_and_claims_no_test(viewed, seeds):
    shuffled = scoring(0.99, "oml", "oracle")
    table = scores.final_scores(viewed([*ARMS, shuffled], seeds))
    bold = [line.split(" & ")[0] for line in to_latex(table).splitlines() if r"\textbf" in line]
    assert bold == ["OML" if seeds == SEEDS else "ANML"]
    assert "implies no test" in table.caption


def test_one_seed_gets_no_test_and_its_tables_say_so(viewed):
    ours, theirs = np.random.default_rng(0).normal([[[0.7]], [[0.3]]], 0.01, (2, 1, 6))
    view = viewed([scoring(ours, "oml"), scoring(theirs, "srnn")])
    table = differences.comparisons(view)
    [record] = table.records
    assert record["difference"] == pytest.approx((ours - theirs).mean())
    assert np.isnan([record[key] for key in ("ci_low", "p_value", "p_uncorrected")]).all()
    assert table.rows[0][-2] == "none: one seed"
    assert "Nothing was tested" in table.caption
    for make in (scores.final_scores, measures.continual):
        assert "hold for that seed's weights alone" in make(view).caption


def test_arms_that_stop_at_other_counts_meet_at_the_last_shared_one(viewed):
    view = viewed([FakePoint(), FakePoint("scratch", learned=(10, 50))], SEEDS)
    assert [record["learned"] for record in differences.comparisons(view).records] == [50]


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
    assert np.isnan([found.forgetting_ci_low, found.forgetting_ci_high]).all()


def test_on_errors_forgetting_is_a_rise_and_transfer_a_fall(viewed):
    found = continual(viewed, ACCURACIES, dataset="sine")
    assert (found.average_error, np.isnan(found.average_accuracy)) == (pytest.approx(0.7), True)
    assert found.forgetting == pytest.approx(((0.5 - 0.8) + (0.6 - 0.7)) / 2)
    assert found.backward_transfer == pytest.approx(((0.8 - 0.5) + (0.7 - 0.6)) / 2)


def test_a_learner_that_keeps_only_its_last_task_forgets_all_at_any_counts(viewed):
    by_count = [[0, 1, *[NAN] * 4], [0, 0, 0, 0, 1, NAN], [0, 0, 0, 0, 0, 1]]
    found = continual(viewed, by_count, learned=(2, 5, 6))
    assert (found.forgetting, found.backward_transfer) == (1, -1)


def test_a_learner_that_shuffles_has_no_forgetting(viewed):
    found = continual(viewed, [[NAN] * 3, [NAN] * 3, [0.5, 0.6, 1.0]], online="oracle")
    assert found.average_accuracy == pytest.approx(0.7)
    assert np.isnan([found.forgetting, found.backward_transfer]).all()


def test_compute_counts_the_arm_that_a_pretraining_starts_from(viewed):
    attributes = {"start_samples": 500, "start_seconds": 30.0, "encoder_parameters": 77}
    points = [FakePoint(axes={"lr": lr}, attributes=attributes) for lr in (1, 2)]
    [record] = measures.compute(viewed(points, SEEDS)).records
    assert list(record.values())[:10] == ["oml", "sgd", 77, 1500, 90, 2, "cpu", 2, "validation", ""]
    assert record["state_bytes"] is None, "these runs have stored no costs"
