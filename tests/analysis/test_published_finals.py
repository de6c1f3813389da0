"""Final scores on MNIST stand beside the published ones, where the protocol matches."""

import csv
import io
from dataclasses import replace

import pytest

from oml_analysis.figures.finals import final_scores
from oml_analysis.reading.study import FinishedRun
from oml_analysis.scores.points import PointResults
from oml_analysis.scores.published import BUZZEGA, HSU, final_score
from oml_analysis.tables.formats import to_csv
from oml_analysis.tables.latex import to_latex
from oml_analysis.tables.sources import beside_published_finals
from oml_runner.io.dataset_info import DataPaths
from oml_runner.study.configs import RunConfig
from oml_runner.study.planning.fitting import fitted_to_data
from support.studies import FakePoint, on_mnist

LINEAR = {"kind": "linear", "width": 100}
WIDE = {"model": {"encoder": [LINEAR | {"width": 400}] * 2}}


def published_for(tables, online=None):
    """Match a config as the runner stores it, with every default filled in."""
    usual = {"dataset": {"kind": "mnist"}, "model": {"encoder": [LINEAR] * 2}}
    usual |= {"pretrain": {"kind": "scratch"}, "online": {"kind": "replay"}}
    run = RunConfig.model_validate(usual | tables)
    run = fitted_to_data(run, run.dataset.describe(DataPaths(), download=False))
    config = run.model_dump(mode="json")
    config["online"] = online or config["online"]
    fake = FakePoint("scratch", learned=config["evaluation"]["learned"])
    result = fake.result(0)
    stored = FinishedRun(fake.entry(0), result.arrays, result.attributes, config)
    return final_score(PointResults([stored]))


def under(kind, **protocol):
    return {"evaluation": {"scenario": {"kind": kind}} | protocol}


@pytest.mark.parametrize(
    ("tables", "online", "expected"),
    [
        ({}, None, (BUZZEGA, 80.43, 1.89)),
        ({"online": {"kind": "der", "capacity": 500}}, None, (BUZZEGA, 91.00, 1.49)),
        ({"model": {"encoder": [LINEAR], "head_widths": [100]}}, None, (BUZZEGA, 80.43, 1.89)),
        (under("permuted"), {"kind": "ewc", "decay": 1.0}, (BUZZEGA, 75.79, 2.25)),
        (under("rotated"), {"kind": "sgd"}, (BUZZEGA, 67.66, 8.53)),
        (WIDE | under("task_incremental", epochs=4), {"kind": "ewc"}, (HSU, 97.70, 0.81)),
        (WIDE | under("domain_incremental", epochs=4), {"kind": "lwf"}, (HSU, 71.02, 1.26)),
        (WIDE | under("class_incremental", epochs=4), {"kind": "joint"}, (HSU, 97.53, 0.30)),
    ],
)
def test_each_column_is_found_by_its_protocol(tables, online, expected):
    assert published_for(tables, online) == expected


@pytest.mark.parametrize(
    "tables",
    [
        WIDE,
        under("task_incremental"),
        under("permuted", learned=[10]),
        under("rotated") | {"online": {"kind": "mer"}},
        {"dataset": {"kind": "fashion_mnist"}},
        {"dataset": {"kind": "mnist", "image_size": 14}},
        {"model": {"encoder": [LINEAR] * 3}},
        {"model": {"encoder": [LINEAR, LINEAR | {"norm": "batch"}]}},
        {"online": {"kind": "replay", "capacity": 201}},
        {"online": {"kind": "der", "beta_candidates": [0.0]}},
        {"online": {"kind": "ewc"}},
        {"evaluation": {"scenario": {"kind": "class_incremental", "blur": 0.1}}},
        {"evaluation": {"scenario": {"kind": "rotated", "degrees": 90.0}}},
        {"evaluation": {"epochs": 2}},
        {"evaluation": {"train_samples": 1000}},
        {"evaluation": {"test_samples": 100}},
        {"evaluation": {"classes_per_task": 1}},
        {"evaluation": {"class_order": "random"}},
        {"evaluation": {"learned": [2, 8]}},
        {"evaluation": {"frozen_layers": 1}},
    ],
    ids=str,
)
def test_another_protocol_has_no_published_score(tables):
    assert published_for(tables) is None


def test_the_table_has_both_means_and_deviations_and_their_difference(viewed):
    scores = {"test_accuracy": [[0.2] * 3] * 4 + [[0.78, 0.80, 0.82]]}
    ours = on_mnist("replay", capacity=200, streams=3, arrays=scores)
    others = replace(ours, pretrain="oml"), replace(ours, online="x", learner="replay", smoke=True)
    table = beside_published_finals(viewed([ours, *others]))
    [row] = csv.DictReader(io.StringIO(to_csv(*table.data())))
    columns = "This study", "SD", "Published", "Published SD", "Difference", "Repeats"
    assert [float(row[name]) for name in columns] == pytest.approx([80, 2, 80.43, 1.89, -0.43, 3])
    assert "80.00 & 2.00 & 80.43 & 1.89 & " in to_latex(table)
    assert BUZZEGA.citation in table.caption


def test_a_lone_stream_has_no_deviation(viewed):
    [row] = beside_published_finals(viewed([on_mnist("sgd", streams=1)])).rows
    assert row[3:6] == [None, 19.60, 0.04]


def test_even_a_few_final_scores_are_drawn_beside_the_published_ones(viewed):
    [drawing] = final_scores(viewed([on_mnist("adam"), on_mnist("replay", capacity=200)]))
    [panel] = drawing.figure.axes
    [theirs] = (line for line in panel.lines if line.get_markerfacecolor() == "white")
    assert theirs.get_xdata() == pytest.approx([0.7854, 0.8043, 0.8232])
    assert round(theirs.get_ydata()[0]) == 1
    assert [text.get_text().endswith("(80.4)") for text in panel.texts] == [False, True]
