"""Conditions are reported side by side, and only hyperparameters are chosen."""

import pytest

from oml_analysis import load_study, summary_table
from oml_analysis.figures import curves, grid_axes
from oml_analysis.tables import differences, scores
from running.project import Project
from support.studies import FakePoint

SHOTS = "evaluation.train_samples"


def with_shots(shots, arm="oml", **options):
    axes = {SHOTS: shots} | options.pop("axes", {})
    return FakePoint(arm, axes=axes, evaluation={"train_samples": shots}, **options)


def members(view):
    return [
        (condition.settings, [point.pretrain for point in condition.points])
        for condition in view.selection.conditions
    ]


def test_each_condition_chooses_its_own_hyperparameters(viewed):
    skills = {(1, 0.1): 0.3, (1, 0.2): 0.1, (15, 0.1): 0.6, (15, 0.2): 0.9}
    view = viewed([with_shots(n, axes={"lr": lr}, skill=s) for (n, lr), s in skills.items()])
    assert [tuple(point.axes.values()) for point in view.selected] == [(1, 0.1), (15, 0.2)]


def test_each_condition_gets_its_own_rows_panels_and_comparisons(viewed):
    view = viewed([with_shots(n, arm) for arm in ("oml", "srnn") for n in (1, 15)])
    columns, rows = scores.final_scores(view).data()
    assert columns[-1] == "Condition"
    assert [(row[0], row[-1]) for row in rows] == [
        (arm, f"{SHOTS}={n}") for n in (1, 15) for arm in ("oml", "srnn")
    ]
    assert [r["condition"] for r in differences.comparisons(view).records] == [
        f"{SHOTS}=1",
        f"{SHOTS}=15",
    ]
    [drawing] = curves.score_curves(view, "test_accuracy")
    assert [(panel.get_title(), len(panel.lines)) for panel in drawing.figure.axes] == [
        (f"Online SGD, train_samples = {n}", 2) for n in (1, 15)
    ]
    [drawing] = grid_axes.one_axis(view, SHOTS)
    [panel] = drawing.figure.axes
    assert [len(line.get_xdata()) for line in panel.lines] == [2, 2]


@pytest.mark.parametrize(
    ("axis", "role", "selected"),
    [
        ("shots", None, 1),
        ("shots", "condition", 2),
        ("dataset.image_size", None, 2),
        ("dataset.image_size", "hyperparameter", 1),
        ("dataset.jitter.shift", None, 1),
        ("evaluation.output_init", None, 1),
        ("evaluation.classes_per_task", None, 2),
        ("evaluation.epochs", None, 2),
        ("evaluation.epochs", "hyperparameter", 1),
    ],
)
def test_a_field_has_a_role_that_the_spec_may_overrule(viewed, axis, role, selected):
    stated = {"roles": {axis: role}} if role else {}
    assert (
        len(viewed([FakePoint(axes={axis: v}, manifest=stated) for v in (1, 2)]).selected)
        == selected
    )


def test_even_the_shots_may_be_declared_a_hyperparameter(viewed):
    stated = {"roles": {SHOTS: "hyperparameter"}}
    assert len(viewed([with_shots(n, manifest=stated) for n in (1, 15)]).selected) == 1


def test_that_leaves_the_shots_a_condition_of_the_other_arms(viewed):
    tuned = with_shots(5, manifest={"roles": {SHOTS: "hyperparameter"}})
    one_shot = FakePoint("anml", evaluation={"train_samples": 1})
    assert members(viewed([tuned, one_shot, FakePoint("srnn")])) == [
        ({SHOTS: 1}, ["oml", "anml"]),
        ({SHOTS: 15}, ["oml", "srnn"]),
    ]


def test_data_is_told_apart_by_its_content(viewed):
    points = [FakePoint(arm, attributes={"data_fingerprint": arm}) for arm in ("oml", "srnn")]
    assert len(viewed(points).selection.conditions) == 2


def test_an_arm_without_the_axis_is_a_baseline_only_where_it_takes_the_same_test(viewed):
    stated = {"roles": {"tasks": "condition"}}
    grid = [FakePoint(axes={"tasks": n}, manifest=stated) for n in (3, 6)]
    easier = FakePoint("anml", evaluation={"train_samples": 19})
    assert members(viewed([*grid, FakePoint("srnn"), easier])) == [
        ({SHOTS: 15, "tasks": 3}, ["oml", "srnn"]),
        ({SHOTS: 15, "tasks": 6}, ["oml", "srnn"]),
        ({SHOTS: 19}, ["anml"]),
    ]


def test_an_arm_that_fixes_the_axis_stands_under_its_value(viewed):
    assert members(viewed([with_shots(1), with_shots(15), FakePoint("srnn")])) == [
        ({SHOTS: 1}, ["oml"]),
        ({SHOTS: 15}, ["oml", "srnn"]),
    ]


def test_a_stated_role_reaches_the_report(tmp_path):
    axis = '{ grid = [0.01, 0.02], role = "condition" }'
    (project := Project(tmp_path)).work(f"pretrain.oml.inner_lr={axis}")
    table = summary_table(load_study(project.store.root))
    assert set(table[table.selected].inner_lr) == {0.01, 0.02}
