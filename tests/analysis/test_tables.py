import csv
import io

import numpy as np
import pytest

from oml_analysis.scores.intervals import Estimate
from oml_analysis.tables.catalogue import make_tables
from oml_analysis.tables.formats import display, to_csv
from oml_analysis.tables.scores import summary
from support.studies import FakePoint, scoring

THAWED = {"frozen_layers": 0}


def summary_csv(view):
    return to_csv(*summary(view.selection, view.study.axes))


def table_rows(view, name):
    return next((table.rows for table in make_tables(view) if table.name == name), [])


def test_the_summary_matches_a_hand_computation(viewed):
    errors = np.array([[[1, 3], [1, np.inf]], [[5, 7], [2, 2]]])
    arrays = {"test_mse": errors.__getitem__, "diverged": lambda s: np.isinf(errors[s]).view("i1")}
    axes = {"model.head_widths": [8, 8], "first_order": True, "inner_lr": 3e-5}
    point = FakePoint(axes=axes, dataset="sine", learned=(1, 2), streams=2, arrays=arrays)
    view = viewed([point], seeds=(0, 1))
    assert summary_csv(view).splitlines() == [
        "pretrain,online,model.head_widths,first_order,inner_lr,selected,metric,learned,"
        "mean,ci_low,ci_high,seeds,streams,diverged,ci_over,tuned_on,provisional,scenario",
        'oml,sgd,"[8, 8]",True,3e-05,True,test_mse,1,'
        "4.0,0.0,29.4124094723,2,4,0,seeds,validation,False,class_incremental",
        'oml,sgd,"[8, 8]",True,3e-05,True,test_mse,2,'
        "inf,,,2,4,1,seeds,validation,False,class_incremental",
    ]


def test_the_summary_keeps_unselected_points_and_arms_without_the_axis(viewed):
    grid = [FakePoint(axes={"beta": skill}, skill=skill) for skill in (0.2, 0.9)]
    rows = list(csv.DictReader(io.StringIO(summary_csv(viewed([*grid, FakePoint("scratch")])))))
    assert len(rows) == 3 * 2 * 3
    assert {(row["beta"], row["selected"], row["ci_over"]) for row in rows} == {
        ("0.2", "False", "streams"),
        ("0.9", "True", "streams"),
        ("", "True", "streams"),
    }


def test_table_2_is_built_from_the_configs(viewed):
    fives = {"learner": "replay", "learned": (100,), "evaluation": {"classes_per_task": 5}}
    view = viewed(
        [
            scoring(0.25, "a", "x", method="pretraining", learner="sgd", evaluation=THAWED),
            scoring(0.5, "b", "x", method="oml", learner="sgd"),
            scoring(0.75, "c", "x", method="pretraining", learner="sgd"),
            scoring(1.0, "b", "y", method="oml", **fives),
        ]
    )
    rows = [list(map(display, row)) for row in table_rows(view, "table2_learners")]
    notes = ["validation", "one seed's streams"]
    assert rows == [
        ["50×1", "Online SGD", "this study", "25.0", "50.0", "75.0", *notes],
        ["50×1", "Online SGD", "Javed & White", "4.64", "64.7", "21.2", "", ""],
        ["20×5", "ER-Reservoir", "this study", "", "100", "", *notes],
        ["20×5", "ER-Reservoir", "Javed & White", "", "60.9", "", "", ""],
    ]


def test_two_arms_of_one_learner_get_a_row_each(viewed):
    arms = {"small": "replay", "large": "replay", "bare": "sgd"}
    view = viewed([FakePoint("oml", arm, learner=kind) for arm, kind in arms.items()])
    learners = [row[1] for row in table_rows(view, "table2_learners")]
    assert learners == ["ER-Reservoir (small)", "ER-Reservoir (large)", "Online SGD"]


def test_published_scores_stand_beside_ours_at_the_last_shared_count(viewed):
    view = viewed([scoring(0.5, "srnn", learned=(10, 100, 150))])
    assert [(row[2], *row[-3:]) for row in table_rows(view, "published")] == [
        (100, pytest.approx(44), "SR-NN, Javed & White", True),
        (100, pytest.approx(31.8), "SR-NN, Stoycheva et al.", False),
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"smoke": True},
        {"dataset": "mini_imagenet"},
        {"online": "replay"},
        {"method": "scratch"},
        {"evaluation": {"train_samples": 6}},
        {"evaluation": {"classes_per_task": 5}},
        {"evaluation": {"frozen_layers": 1}},
        {"evaluation": {"train_samples": "all"}},
        {"evaluation": {"epochs": 2}},
        {"evaluation": {"scenario": {"kind": "class_incremental", "blur": 0.1}}},
        {"evaluation": {"scenario": {"kind": "permuted", "tasks": 200}}},
    ],
    ids=str,
)
def test_another_protocol_is_not_compared_with_published_scores(viewed, difference):
    view = viewed([FakePoint("same", method="oml"), FakePoint(**difference)])
    assert {row[0] for row in table_rows(view, "published")} == {"same"}


@pytest.mark.parametrize(
    ("dataset", "method", "learner", "expected"),
    [
        ("omniglot", "oml", "sgd", [(75.2, "OML, Lee et al.")]),
        ("omniglot", "through_learner", "transformer", [(86.3, "Transformer, Lee et al.")]),
        ("cifar100", "through_learner", "transformer", [(17.2, "Transformer, Lee et al.")]),
        ("cifar100", "oml", "lda", []),
        ("mini_imagenet", "oml", "sgd", []),
    ],
)
def test_five_shots_stand_beside_the_scores_of_lee_et_al(
    viewed, dataset, method, learner, expected
):
    shots = {"evaluation": {"train_samples": 5}, "learned": (5, 10, 20)}
    view = viewed([FakePoint(method, learner, dataset=dataset, **shots)])
    found = [(round(row[-3], 1), row[-2]) for row in table_rows(view, "published")]
    assert found == expected


def test_sparsity_has_one_row_for_each_representation(viewed):
    arrays = {"active_fraction": lambda seed: 0.25 * (1 + seed), "dead_fraction": 0.125}
    points = [FakePoint(online=learner, arrays=arrays) for learner in ("sgd", "adam")]
    view = viewed(points, seeds=(0, 1))
    [row] = table_rows(view, "sparsity")
    assert list(map(display, row)) == ["OML", "37.5 [0, 100]", "12.5", "3.80", "0", "validation"]


def test_a_narrow_interval_is_shown_with_the_digits_that_give_it_a_width():
    assert display(Estimate(87.61, 87.58, 87.64)) == "87.61 [87.58, 87.64]"
    assert display(Estimate(-1.0, -2.5, np.inf)) == "−1.00 [−2.50, ∞]"


def test_csv_cells_stay_text_and_numbers_stay_numbers():
    rows = [["=1+1", -1.5, Estimate(2.0, 1.0, 3.0)], ['a,"b"', np.nan, None], ["@x", 1, 4.0]]
    assert list(csv.reader(io.StringIO(to_csv(["-label", "n", "score"], rows)))) == [
        ["'-label", "n", "score", "score ci_low", "score ci_high"],
        ["'=1+1", "-1.5", "2.0", "1.0", "3.0"],
        ['a,"b"', "", "", "", ""],
        ["'@x", "1", "4.0", "", ""],
    ]
