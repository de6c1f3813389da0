"""Scenarios stay apart, count their own units, and need neither pretraining nor tuning."""

import numpy as np
import pytest

from oml_analysis import (
    accuracy_matrix_table,
    comparisons_table,
    load_studies,
    load_study,
    scores_table,
)
from oml_analysis.figures import curves, draw_figures, finals, grid_axes, tasks
from oml_analysis.report.cautions import cautions
from oml_analysis.tables import differences, measures
from oml_analysis.tables.catalogue import make_tables
from oml_runner.core.own.source import SourceCode
from oml_runner.study.storage.sources import Sources
from running.project import Project
from support.studies import FakePoint, write_study

NAN = np.nan
CLASSES = {"kind": "class_incremental", "blur": 0.0}
BLURRED = CLASSES | {"blur": 0.1}
TASKS = {"kind": "task_incremental", "blur": 0.0}
PERMUTED = {"kind": "permuted", "tasks": 3}
UNTUNED = {"reset": "network", "tuning_streams": 0, "tune_on": "test_images"}


def under(scenario, online="sgd", evaluation=None, **options):
    """Make a point without pretraining or tuning, on three tasks."""
    is_split = scenario["kind"].endswith("_incremental")
    protocol = UNTUNED | {"scenario": scenario, "classes_per_task": 2 if is_split else 10}
    learned = (2, 4, 6) if is_split else (1, 2, 3)
    evaluation = protocol | (evaluation or {})
    return FakePoint("scratch", online, learned=learned, evaluation=evaluation, **options)


def headings(view):
    return [view.settings(condition.settings).shown for condition in view.selection.conditions]


@pytest.mark.parametrize("role", [None, "hyperparameter"])
@pytest.mark.parametrize(
    "axes_of",
    [
        lambda scenario: {"evaluation.scenario": scenario},
        lambda scenario: {"evaluation.scenario.blur": scenario["blur"]},
        lambda scenario: {"evaluation.batch_size": 1 + int(10 * scenario["blur"])},
    ],
    ids=["whole tables", "one key", "another axis that follows it"],
)
def test_nothing_is_chosen_tested_or_drawn_across_a_grid_of_scenarios(viewed, axes_of, role):
    stated = {"roles": dict.fromkeys(axes_of(CLASSES), role)} if role else {}
    points = [
        under(scenario, online, axes=axes_of(scenario), manifest=stated)
        for scenario in (CLASSES, BLURRED)
        for online in ("sgd", "replay")
    ]
    view = viewed(points)
    assert len(view.selected) == 4
    assert [heading.split(", batch")[0] for heading in headings(view)] == [
        "class_incremental",
        "class_incremental, blur 0.1",
    ]
    assert len(differences.comparisons(view).records) == 2
    assert not list(grid_axes.every_axis(view))
    [drawing] = finals.final_scores(view, range(9))
    assert [len(panel.get_yticks()) for panel in drawing.figure.axes] == [2, 2]


def test_an_arms_override_meets_the_grids_point_of_the_same_scenario(viewed):
    grid = [under(s, axes={"evaluation.scenario": {"kind": s["kind"]}}) for s in (CLASSES, TASKS)]
    view = viewed([*grid, under(TASKS, "replay"), under(PERMUTED, "ewc")])
    assert headings(view) == ["class_incremental", "task_incremental", "permuted, tasks 3"]
    members = [[point.online for point in c.points] for c in view.selection.conditions]
    assert members == [["sgd"], ["sgd", "replay"], ["ewc"]]


def test_an_arm_with_more_epochs_stands_apart(viewed):
    view = viewed([under(TASKS), under(TASKS, "replay", {"epochs": 5})])
    assert headings(view) == ["epochs = 1", "epochs = 5"]


@pytest.mark.parametrize(("edited", "conditions"), [("SIZE = 1  # Small.", 1), ("SIZE = 2", 2)])
def test_other_code_is_another_scenario_and_a_comment_is_not(tmp_path, edited, conditions):
    for online, text in (("sgd", "SIZE = 1"), ("replay", edited)):
        (tmp_path / "mine.py").write_text(text)
        source = SourceCode.of_file("mine.py", [tmp_path])
        point = under({"kind": "mine.py:Mine", "source_id": source.id}, online)
        Sources(write_study(tmp_path, [point], name=online)).save([source])
    table = accuracy_matrix_table(load_studies(tmp_path))
    assert table["condition"].nunique() == conditions
    assert table["after_task"].tolist() == [1, 2, 3] * 2


def test_each_panel_has_its_scenarios_unit_and_chance(viewed):
    scenarios = {"sgd": CLASSES, "adam": TASKS, "ewc": PERMUTED, "mer": {"kind": "mine.py:Mine"}}
    view = viewed([under(scenario, online) for online, scenario in scenarios.items()])
    [drawing] = curves.score_curves(view)
    chances = [[line.get_ydata()[0] for line in p.lines[1:]] for p in drawing.figure.axes]
    # The third panel's chance of 10% lies far below its scores, and so off its axis.
    assert chances == [[], [0.5], [], []]
    [maps] = tasks.forgetting_maps(view)
    assert [panel.get_xlabel() for panel in drawing.figure.axes[::2]] == [
        panel.get_ylabel() for panel in maps.figure.axes[:4:2]
    ]
    assert [panel.get_xlabel() for panel in drawing.figure.axes[1:3]] == [
        "Classes learned",
        "Tasks learned",
    ]
    assert [record["tasks"] for record in measures.continual(view).records] == [3] * 4


def test_the_matrix_lines_up_by_task_on_the_page_in_the_file_and_in_the_data(viewed, tmp_path):
    matrix = np.array([[0.8, NAN, NAN], [0.9, 0.7, NAN], [0.5, 0.6, 0.9]])
    arrays = {"forgetting": lambda seed: matrix + 0.1 * (2 * seed - 1)}
    view = viewed([under(TASKS, arrays=arrays), under(PERMUTED, "replay", arrays=arrays)], (0, 1))
    table = measures.accuracy_matrix(view)
    expected = np.tile(np.column_stack([[1, 2, 3], matrix]), (2, 1))
    np.testing.assert_allclose([row[2:] for row in table.rows], expected * [1, 100, 100, 100])
    study = load_study(tmp_path)
    frame = accuracy_matrix_table(study)
    np.testing.assert_allclose(frame[["after_task", "task_1", "task_2", "task_3"]], expected)
    means = study.accuracy_matrix.groupby("scenario").mean().sel(after_task=[1, 2, 3])
    np.testing.assert_allclose(means, [matrix, matrix])


def test_a_long_streams_matrix_is_abridged_only_on_the_page(viewed):
    table = measures.accuracy_matrix(viewed([FakePoint()]))
    assert table.columns[3:] == ["Task 10", "Task 50", "Task 200"]
    assert sum(name.startswith("task_") for name in table.records[0]) == 200


def test_a_study_without_pretraining_or_tuning_speaks_of_neither(viewed, tmp_path):
    view = viewed([under(TASKS), under(TASKS, "replay", skill=0.5)])
    assert [d.name for d in draw_figures(view)] == [
        "differences_accuracy",
        "figure2_accuracy",
        "forgetting_accuracy",
    ]
    tables = {table.name: table for table in make_tables(view)}
    assert list(tables) == [
        "scores",
        "differences",
        "comparisons",
        "continual",
        "accuracy_matrix",
        "compute",
    ]
    for table in tables.values():
        text = " ".join([table.caption, *table.columns]).lower()
        assert "pretrain" not in text
        assert "test images" not in text
        assert {len(row) for row in table.rows} == {len(table.columns)}
    assert "across independent streams" in tables["comparisons"].caption
    assert not list(cautions(view.study, view.selection))
    frame = scores_table(load_study(tmp_path))
    assert list(frame.columns[:2]) == list(tables["scores"].data()[0][:2])
    assert set(frame["Tuned on"]) == {"nothing"}


def test_test_scores_do_not_choose_where_nothing_was_tuned(viewed):
    view = viewed([under(TASKS, axes={"beta": skill}, skill=skill) for skill in (0.2, 0.9)])
    assert [point.axes for point in view.selected] == [{"beta": 0.2}]


def test_real_streams_from_scratch_are_tested_with_one_seed(tmp_path):
    spec = """
    dataset.kind = "sine"
    model.encoder = [{ kind = "linear", width = 4 }]
    evaluation = { learned = [1, 2], streams = 3, train_samples = 16, representation_samples = 4 }
    online.slow = { kind = "sgd", lr_candidates = [0.001] }
    online.fast = { kind = "sgd", lr_candidates = [0.01] }
    """
    (project := Project(tmp_path, spec)).work()
    [row] = comparisons_table(load_study(project.store.root)).itertuples()
    assert (row.ci_over, row.observations, row.first_tuned_on) == (
        "independent streams",
        3,
        "nothing",
    )
    assert 0 < row.p_value <= 1
