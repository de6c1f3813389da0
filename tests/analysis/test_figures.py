import io
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from oml_analysis.figures import (
    curves,
    draw_figures,
    finals,
    representations,
    searches,
    tasks,
    training,
)
from oml_analysis.figures.panels import ERROR_CEILING, OFF_SCALE
from oml_analysis.figures.render import paper_style, render
from oml_analysis.figures.styles import arm_styles
from oml_analysis.reading.study import read_study
from oml_analysis.scores.selection import select
from oml_runner.storage.atomic import write_json
from support.studies import FakePoint, write_study

SINE = {"dataset": "sine", "learned": (1, 2, 3)}


@pytest.fixture(autouse=True)
def _styled():
    with paper_style():
        yield


@pytest.fixture
def analysed(tmp_path):
    def analyse(points, seeds=(0,)):
        study = read_study(write_study(tmp_path, points, seeds), "study")
        selection = select(study)
        return study, selection, arm_styles(study, selection.selected)

    return analyse


def legend(drawing):
    return [text.get_text() for text in drawing.figure.legends[0].get_texts()]


def test_curves_show_the_selected_point_with_its_band(analysed):
    scores = np.array([[0.8, 0.6, 0.4], [0.6, 0.4, 0.2]])
    arrays = {"test_accuracy": lambda seed: np.tile(scores[seed, :, None], 6)}
    points = [FakePoint(axes={"lr": 1}, skill=0.1), FakePoint(axes={"lr": 2}, arrays=arrays)]
    _, selection, styles = analysed(points, seeds=(0, 1))
    [drawing] = curves.online_curves(selection.selected, styles)
    train, test = drawing.figure.axes
    assert (train.get_ylabel(), test.get_ylabel()) == ("Train accuracy", "Test accuracy")
    ours, paper, *_ = test.lines
    np.testing.assert_allclose(ours.get_xydata(), [(10, 0.7), (50, 0.5), (200, 0.3)])
    outline = test.collections[0].get_paths()[0].vertices
    assert {y for x, y in outline.round(6) if x == 50} == {0.4, 0.6}
    assert list(paper.get_xydata()[-1]) == [200, 0.6]
    assert "OML, Javed & White (read off a plot)" in legend(drawing)
    assert "95% interval across seeds" in legend(drawing)


def test_huge_errors_are_marked_at_the_top_of_a_readable_scale(analysed):
    errors = np.tile([[0.1], [1e30], [np.inf]], 6)
    point = FakePoint(**SINE, arrays={"test_mse": errors, "final_task_score": errors.T})
    _, selection, styles = analysed([point])
    for draw in (curves.online_curves, tasks.error_per_function):
        [drawing] = draw(selection.selected, styles)
        [panel] = drawing.figure.axes
        [marks] = [line for line in panel.lines if line.get_label() == OFF_SCALE]
        assert marks.get_xydata().tolist() == [[2, ERROR_CEILING], [3, ERROR_CEILING]]
        assert ERROR_CEILING < panel.get_ylim()[1] < 2 * ERROR_CEILING
        assert OFF_SCALE in legend(drawing)


def test_a_study_in_which_everything_diverged_is_still_drawn(analysed):
    arrays = FakePoint(**SINE).result(0).arrays
    names = ("test_mse", "tuning_score", "final_task_score", "forgetting", "mean_activation")
    lost = {name: arrays[name] + np.inf for name in names}
    points = [FakePoint(**SINE, axes={"lr": lr}, arrays=lost) for lr in (1, 2)]
    study, selection, _ = analysed(points)
    drawings = list(draw_figures(study, selection))
    assert len(drawings) == 7
    for drawing in drawings:
        drawing.figure.draw_without_rendering()


def test_mixed_studies_split_by_data_set_and_by_shuffling(analysed):
    points = [
        FakePoint(),
        FakePoint("srnn", "sgd", dataset="image_folder", learned=(4,), streams=1),
        FakePoint("oml", "approx_iid"),
        FakePoint("wave", "oracle", method="oml", **SINE),
    ]
    study, selection, _ = analysed(points)
    titles = {
        drawing.name: {panel.get_title() for panel in drawing.figure.axes}
        for drawing in draw_figures(study, selection)
    }
    assert titles["figure2_accuracy"] == {"sgd on omniglot", "sgd on image_folder"}
    assert (titles["iid_accuracy"], titles["iid_error"]) == ({"approx_iid"}, {"oracle"})
    assert titles["forgetting_accuracy"] == {"oml / sgd", "srnn / sgd", ""}


def test_a_method_keeps_its_colour_and_ablations_get_their_own(analysed):
    *_, alone = analysed([FakePoint("mrcl", method="oml")])
    ablations = [FakePoint(f"ablation {number}", method="oml") for number in range(11)]
    *_, styles = analysed([*ablations, FakePoint("oml")])
    assert styles["oml"] == alone["mrcl"]
    assert len({style["color"] for style in styles.values()}) == 12


def test_many_arms_get_a_row_each_grouped_by_online_arm(analysed):
    points = [
        FakePoint(f"arm {n}", online, arrays={"test_accuracy": np.full((3, 6), base + n / 10)})
        for n in range(4)
        for online, base in (("sgd", 0.1), ("adam", 0.5))
    ]
    short = FakePoint("short", "adam", learned=(5,), arrays={"test_accuracy": np.full((1, 6), 0.9)})
    _, selection, styles = analysed([*points, short])
    assert not list(finals.final_scores(selection.selected[:4], styles))
    [drawing] = finals.final_scores(selection.selected, styles)
    [panel] = drawing.figure.axes
    labels = [label.get_text() for label in panel.get_yticklabels()]
    assert labels[3:5] == ["arm 3 / sgd", "arm 0 / adam"]
    assert labels[-1] == "short / adam, after 5"
    assert panel.get_xlabel() == "Test accuracy after 200 classes"
    marks = np.concatenate([line.get_xydata() for line in panel.lines[::2]])
    np.testing.assert_allclose(marks.T, [np.arange(1, 10) / 10, panel.get_yticks()])


def test_final_errors_are_written_out_also_beyond_the_scale(analysed):
    errors = [0, 0.005, 0.5, 3, 50, 1e6, np.inf]
    points = [
        FakePoint(f"arm {error}", **SINE, streams=1, arrays={"test_mse": np.full((3, 1), error)})
        for error in errors
    ]
    _, selection, styles = analysed(points)
    [drawing] = finals.final_scores(selection.selected, styles)
    [panel] = drawing.figure.axes
    assert [float(text.get_text()) for text in panel.texts] == errors
    left, right = panel.get_xlim()
    assert all(0 < left < text.xy[0] <= ERROR_CEILING < right for text in panel.texts)


def test_labels_stay_text_and_test_images_are_marked(analysed):
    labels = ["_hidden", r"$\nosuchcommand$", "日本"]
    leaky = FakePoint(evaluation={"tune_on": "test_images"})
    _, selection, styles = analysed([*(FakePoint(label) for label in labels), leaky])
    [drawing] = curves.online_curves(selection.selected, styles)
    assert legend(drawing)[:4] == [*labels, "oml †"]
    assert legend(drawing)[-1] == "† Tuned on test images"
    assert b"/Subtype /Image" not in render(drawing).pdf


def test_a_grid_axis_shows_the_best_of_the_other_axes_and_rings_the_choice(analysed):
    skills = {(0.5, 1): 0.3, (0.5, 2): 0.6, (0.1, 1): 0.9, (0.1, 2): 0.1}
    points = [
        FakePoint(axes={"beta": b, "lr": lr}, skill=s, arrays={"test_accuracy": np.full((3, 6), s)})
        for (b, lr), s in skills.items()
    ]
    _, selection, styles = analysed(points)
    [drawing] = searches.grid_axes(selection, ["beta"], styles)
    [panel] = drawing.figure.axes
    scores, _, ring = panel.lines
    assert [label.get_text() for label in panel.get_xticklabels()] == ["0.1", "0.5"]
    np.testing.assert_allclose(scores.get_ydata(), [0.9, 0.6])
    np.testing.assert_allclose(ring.get_xydata(), [(0, 0.9)])


def test_each_rate_shows_its_best_candidate(analysed):
    arrays = {
        "candidate_lr": [0.1, 0.1, 0.01, 0.01, 0.001],
        "tuning_score": np.tile(np.array([0.1, 0.2, 0.7, 0.5, 0.3])[:, None], (3, 1, 4)),
    }
    _, selection, styles = analysed([FakePoint(arrays=arrays), FakePoint(online="prototypes")])
    [drawing] = searches.learning_rates(selection.selected, styles)
    [panel] = drawing.figure.axes
    scores, ring = panel.lines
    np.testing.assert_allclose(scores.get_xydata(), [(0.001, 0.3), (0.01, 0.7), (0.1, 0.2)])
    np.testing.assert_allclose(ring.get_xydata(), [(0.01, 0.7)])


@pytest.mark.parametrize("decades", [0.5, 1.2, 2.4, 3.3, 5, 6.5])
def test_the_labels_of_rates_do_not_collide(analysed, decades):
    arrays = {"candidate_lr": 0.003 * np.logspace(0, -decades, 5)}
    points = [FakePoint(online=online, arrays=arrays) for online in ("sgd", "adam", "oracle")]
    _, selection, styles = analysed(points)
    [drawing] = searches.learning_rates(selection.selected, styles)
    drawing.figure.draw_without_rendering()
    panel = drawing.figure.axes[0]
    low, high = panel.get_xlim()
    shown = [label for label in panel.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert len(shown) >= 2
    boxes = [label.get_window_extent() for label in shown]
    assert all(left.x1 + 2 < right.x0 for left, right in pairwise(boxes))


def test_the_forgetting_map_averages_seeds_and_leaves_later_tasks_blank(analysed):
    learned = np.where(np.tri(2), 1.0, np.nan)
    point = FakePoint(learned=(1, 2), arrays={"forgetting": lambda seed: seed * learned})
    _, selection, _ = analysed([point], seeds=(0, 1))
    [drawing] = tasks.forgetting_maps(selection.selected)
    assert drawing.figure.axes[0].images[0].get_array().tolist() == [[0.5, None], [0.5, 0.5]]


def test_representations_have_the_reports_shape_in_a_small_png(analysed):
    points = [FakePoint(f"arm {number}", features=2304, skill=0) for number in range(4)]
    _, selection, _ = analysed([*points, FakePoint("prime", features=101)])
    [drawing] = representations.activations(selection.selected)
    shapes = [image.get_array().shape for panel in drawing.figure.axes for image in panel.images]
    assert shapes == [(32, 72)] * 16 + [(7, 15)] * 4
    png = render(drawing).png
    assert len(png) < 150_000
    assert Image.open(io.BytesIO(png)).convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_training_curves_include_an_arm_that_is_still_training(analysed):
    study, selection, styles = analysed([FakePoint(), slow := FakePoint("srnn")])
    history = {"step": [1, 2], "loss": [2, np.nan], "validation_step": [2], "validation_score": [1]}
    write_json(study.store.history(slow.entry(0)["pretraining_id"]), history)
    loss, validation = training.training_curves(study, selection.selected[:1], styles)
    assert [panel.get_title() for panel in loss.figure.axes] == ["oml", "srnn"]
    [panel] = validation.figure.axes
    assert panel.lines[0].get_xydata().tolist() == [[2, 1]]
