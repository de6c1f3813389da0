import io
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from oml_analysis.figures import (
    curves,
    draw_figures,
    finals,
    grid_axes,
    published,
    rates,
    representations,
    tasks,
    training,
)
from oml_analysis.figures.marks import OFF_SCALE
from oml_analysis.figures.render import paper_style, render
from oml_analysis.figures.scales import ERROR_CEILING
from oml_analysis.styling.style import Style
from oml_runner.io.atomic import write_json
from support.studies import FakePoint, scoring

SINE = {"dataset": "sine", "learned": (1, 2, 3)}


@pytest.fixture(autouse=True)
def _styled():
    with paper_style(Style()):
        yield


def legend(drawing):
    return [text.get_text() for text in drawing.figure.legends[0].get_texts()]


def test_curves_show_the_selected_point_with_its_band(viewed):
    scores = np.array([[0.71, 0.51, 0.31], [0.69, 0.49, 0.29]])
    arrays = {"test_accuracy": lambda seed: np.tile(scores[seed, :, None], 6)}
    points = [FakePoint(axes={"lr": 1}, skill=0.1), FakePoint(axes={"lr": 2}, arrays=arrays)]
    view = viewed(points, seeds=(0, 1))
    [drawing] = curves.score_curves(view)
    train, test = drawing.figure.axes
    assert (train.get_ylabel(), test.get_ylabel()) == ("Train accuracy", "Test accuracy")
    [ours] = test.lines
    np.testing.assert_allclose(ours.get_xydata(), [(10, 0.7), (50, 0.5), (200, 0.3)])
    outline = test.collections[0].get_paths()[0].vertices
    assert {y for x, y in outline.round(3) if x == 50} == {0.373, 0.627}
    assert legend(drawing) == ["OML", "95% CI over seeds"]


def test_published_scores_have_a_panel_for_each_method(viewed):
    [drawing] = published.beside_published(viewed([FakePoint(), FakePoint("maml_rep")]))
    oml, maml = drawing.figure.axes
    assert (oml.get_title(), maml.get_title()) == ("OML", "MAML-Rep")
    assert list(oml.lines[1].get_xydata()[-1]) == [200, 0.6]
    assert "Javed & White (read off a plot)" in legend(drawing)


@pytest.mark.parametrize(
    ("learned", "scale"),
    [((10, 50, 100, 200, 600), "log"), ((10, 50, 75, 100, 150, 200), "linear")],
)
def test_counts_that_would_crowd_get_a_logarithmic_axis(viewed, learned, scale):
    [drawing] = curves.score_curves(viewed([FakePoint(learned=learned)]), "test_accuracy")
    assert drawing.figure.axes[0].get_xscale() == scale
    assert drawing.figure.get_figwidth() == 3.25


def test_the_learners_are_the_lines_where_there_is_one_pretraining_arm(viewed):
    [drawing] = curves.score_curves(viewed([FakePoint(online=arm) for arm in ("sgd", "lda")]))
    assert legend(drawing)[:2] == ["Online SGD", "LDA"]


def test_drawn_settings_stand_at_their_values(viewed):
    drawn = {"drawn": {"lr": "log_uniform"}}
    skills = {0.03: 0.2, 1e-4: 0.9, 0.002: 0.5}
    points = [FakePoint(axes={"lr": lr}, skill=s, manifest=drawn) for lr, s in skills.items()]
    [drawing] = grid_axes.every_axis(viewed(points))
    [panel] = drawing.figure.axes
    scores, _, ring = panel.lines
    assert (list(scores.get_xdata()), list(ring.get_xdata())) == (list(skills), [1e-4])
    assert (panel.get_xscale(), scores.get_linestyle()) == ("log", "None")


def test_huge_errors_are_marked_at_the_top_of_a_readable_scale(viewed):
    errors = np.tile([[0.1], [1e30], [np.inf]], 6)
    point = FakePoint(**SINE, arrays={"test_mse": errors, "final_task_score": errors.T})
    view = viewed([point])
    for draw in (curves.score_curves, tasks.error_per_function):
        [drawing] = draw(view)
        [panel] = drawing.figure.axes
        [marks] = [line for line in panel.lines if line.get_label() == OFF_SCALE]
        assert marks.get_xydata().tolist() == [[2, ERROR_CEILING], [3, ERROR_CEILING]]
        assert ERROR_CEILING < panel.get_ylim()[1] < 2 * ERROR_CEILING
        assert OFF_SCALE in legend(drawing)


def test_a_study_in_which_everything_diverged_is_still_drawn(viewed):
    arrays = FakePoint(**SINE).result(0).arrays
    names = ("test_mse", "tuning_score", "final_task_score", "forgetting", "mean_activation")
    lost = {name: arrays[name] + np.inf for name in names}
    points = [FakePoint(**SINE, axes={"lr": lr}, arrays=lost) for lr in (1, 2)]
    view = viewed(points)
    drawings = list(draw_figures(view))
    assert len(drawings) == 7
    for drawing in drawings:
        drawing.figure.draw_without_rendering()


def test_mixed_studies_split_by_data_set_and_by_shuffling(viewed):
    points = [
        FakePoint(),
        FakePoint("srnn", "sgd", dataset="image_folder", learned=(4,), streams=1),
        FakePoint("oml", "approx_iid"),
        FakePoint("wave", "oracle", method="oml", **SINE),
    ]
    view = viewed(points)
    titles = {
        drawing.name: {panel.get_title() for panel in drawing.figure.axes}
        for drawing in draw_figures(view)
    }
    assert titles["figure2_accuracy"] == {
        f"Online SGD, streams.kind = {kind}" for kind in ("omniglot", "image_folder")
    }
    assert (titles["iid_accuracy"], titles["iid_error"]) == ({"Approx IID"}, {"Oracle"})


def test_a_method_keeps_its_colour_and_ablations_get_their_own(viewed):
    alone = viewed([FakePoint("mrcl", method="oml")]).look("pretrain", "mrcl")
    ablations = [FakePoint(f"ablation {number}", method="oml") for number in range(11)]
    view = viewed([*ablations, FakePoint("oml")])
    assert view.look("pretrain", "oml") == alone
    looks = [view.look("pretrain", arm) for arm in view.study.labels("pretrain")]
    assert len({look["color"] for look in looks}) == len({look["marker"] for look in looks}) == 12


def test_many_arms_get_a_row_each_grouped_by_online_arm(viewed):
    points = [
        FakePoint(f"arm {n}", online, arrays={"test_accuracy": np.full((3, 6), base + n / 10)})
        for n in range(4)
        for online, base in (("sgd", 0.1), ("adam", 0.5))
    ]
    short = FakePoint("short", "adam", learned=(5,), arrays={"test_accuracy": np.full((1, 6), 0.9)})
    assert not list(finals.final_scores(viewed(points[:4])))
    [drawing] = finals.final_scores(viewed([*points, short]))
    [panel] = drawing.figure.axes
    labels = [label.get_text() for label in panel.get_yticklabels()]
    assert labels[3:5] == ["arm 3 / Online SGD", "arm 0 / Online Adam"]
    assert labels[-1] == "short / Online Adam, after 5"
    assert panel.get_xlabel() == "Test accuracy after 200 classes"
    marks = np.concatenate([line.get_xydata() for line in panel.lines[::2]])
    np.testing.assert_allclose(marks.T, [np.arange(1, 10) / 10, panel.get_yticks()])


def test_final_errors_are_written_out_also_beyond_the_scale(viewed):
    errors = [0, 0.005, 0.5, 3, 50, 1e6, np.inf]
    points = [
        FakePoint(f"arm {error}", **SINE, streams=1, arrays={"test_mse": np.full((3, 1), error)})
        for error in errors
    ]
    view = viewed(points)
    [drawing] = finals.final_scores(view)
    [panel] = drawing.figure.axes
    assert [float(text.get_text()) for text in panel.texts] == errors
    left, right = panel.get_xlim()
    assert all(0 < left < line.get_xdata()[0] < right for line in panel.lines[::2])


def test_labels_stay_text_and_test_images_are_marked(viewed):
    labels = ["_hidden", r"$\nosuchcommand$", "日本"]
    leaky = FakePoint(evaluation={"tune_on": "test_images"})
    view = viewed([*(FakePoint(label) for label in labels), leaky])
    [drawing] = curves.score_curves(view)
    assert legend(drawing)[:4] == [*labels, "OML †"]
    assert legend(drawing)[-1] == "† Tuned on test images"
    assert b"/Subtype /Image" not in render(drawing, ["pdf"]).files["pdf"]


def test_a_grid_axis_shows_the_best_of_the_other_axes_and_rings_the_choice(viewed):
    skills = {(0.5, 1): 0.3, (0.5, 2): 0.6, (0.1, 1): 0.9, (0.1, 2): 0.1}
    points = [
        FakePoint(axes={"beta": b, "lr": lr}, skill=s, arrays={"test_accuracy": np.full((3, 6), s)})
        for (b, lr), s in skills.items()
    ]
    view = viewed(points)
    [drawing] = grid_axes.one_axis(view, "beta")
    [panel] = drawing.figure.axes
    scores, _, ring = panel.lines
    assert [label.get_text() for label in panel.get_xticklabels()] == ["0.1", "0.5"]
    np.testing.assert_allclose(scores.get_ydata(), [0.9, 0.6])
    np.testing.assert_allclose(ring.get_xydata(), [(0, 0.9)])


def test_each_rate_shows_its_best_candidate(viewed):
    arrays = {
        "candidate_lr": [0.1, 0.1, 0.01, 0.01, 0.001],
        "tuning_score": np.tile(np.array([0.1, 0.2, 0.7, 0.5, 0.3])[:, None], (3, 1, 4)),
    }
    view = viewed([FakePoint(arrays=arrays), FakePoint(online="prototypes")])
    [drawing] = rates.learning_rates(view)
    [panel] = drawing.figure.axes
    scores, ring = panel.lines
    np.testing.assert_allclose(scores.get_xydata(), [(0.001, 0.3), (0.01, 0.7), (0.1, 0.2)])
    np.testing.assert_allclose(ring.get_xydata(), [(0.01, 0.7)])


@pytest.mark.parametrize("decades", [0.5, 1.2, 2.4, 3.3, 5, 6.5])
def test_the_labels_of_rates_do_not_collide(viewed, decades):
    arrays = {"candidate_lr": 0.003 * np.logspace(0, -decades, 5)}
    points = [
        FakePoint(arm, online, arrays=arrays)
        for arm in "ab"
        for online in ("sgd", "adam", "oracle")
    ]
    view = viewed(points)
    [drawing] = rates.learning_rates(view)
    drawing.figure.draw_without_rendering()
    panel = drawing.figure.axes[0]
    low, high = panel.get_xlim()
    shown = [label for label in panel.get_xticklabels() if low <= label.get_position()[0] <= high]
    assert len(shown) >= 2
    boxes = [label.get_window_extent() for label in shown]
    assert all(left.x1 + 2 < right.x0 for left, right in pairwise(boxes))


def test_far_probes_and_rates_of_single_seeds_leave_the_curve_readable(viewed):
    def tried(seed):
        return [0.1, 0.01, 0.001, 1e-7, 1e-24, 1e-11, 1e-19, *[0.03, 0.003][: seed + 1]]

    def tuning(seed):
        return np.tile(0.5 / (1 + abs(np.log10(tried(seed)) + 2))[:, None], (3, 1, 4))

    arrays = {"candidate_lr": tried, "tuning_score": tuning, "chosen": [1, 1, 1]}
    [drawing] = rates.learning_rates(viewed([FakePoint(arrays=arrays)], (0, 1)))
    drawing.figure.draw_without_rendering()
    [panel] = drawing.figure.axes
    of_all, of_some, _ = panel.lines
    assert (list(of_all.get_xdata()), list(of_some.get_xdata())) == (sorted(tried(0)), [0.003])
    positions = panel.transData.transform(of_all.get_xydata())[:, 0]
    assert (positions[-1] - positions[4]) / (positions[-1] - positions[0]) == pytest.approx(2 / 6)
    boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
    assert len(boxes) > 2
    assert all(left.x1 + 2 < right.x0 for left, right in pairwise(boxes))


def test_the_forgetting_map_averages_seeds_and_leaves_later_tasks_blank(viewed):
    learned = np.where(np.tri(2), 1.0, np.nan)
    point = FakePoint(learned=(1, 2), arrays={"forgetting": lambda seed: seed * learned})
    view = viewed([point], seeds=(0, 1))
    [drawing] = tasks.forgetting_maps(view)
    assert drawing.figure.axes[0].images[0].get_array().tolist() == [[0.5, None], [0.5, 0.5]]


def test_representations_have_the_reports_shape_in_a_small_png(viewed):
    points = [FakePoint(f"arm {number}", features=2304, skill=0) for number in range(4)]
    view = viewed([*points, FakePoint("prime", features=101)])
    [drawing] = representations.activations(view)
    shapes = [image.get_array().shape for panel in drawing.figure.axes for image in panel.images]
    assert shapes == [(32, 72)] * 16 + [(7, 15)] * 4
    png = render(drawing, []).png
    assert len(png) < 150_000
    assert Image.open(io.BytesIO(png)).convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_training_curves_include_an_arm_that_is_still_training(viewed):
    view = viewed([FakePoint(), slow := FakePoint("srnn")])
    history = {"step": [1, 2], "loss": [2, np.nan], "validation_step": [2], "validation_score": [1]}
    write_json(view.study.stores[0].history(slow.entry(0)["pretraining_id"]), history)
    view.selected.pop()
    loss, validation = training.training_curves(view)
    assert [panel.get_title() for panel in loss.figure.axes] == ["OML", "SR-NN"]
    [panel] = validation.figure.axes
    assert panel.lines[0].get_xydata().tolist() == [[2, 1]]


def test_many_learners_differ_in_colour_or_marker_and_each_has_a_panel_of_rates(viewed):
    labels = [f"learner{number}" for number in range(14)]
    view = viewed([FakePoint(online=label, learner="sgd") for label in labels])
    looks = [view.look("online", label) for label in labels]
    assert len({(look["color"], look["marker"]) for look in looks}) == 14
    [drawing] = rates.learning_rates(view)
    assert [panel.get_title() for panel in drawing.figure.axes] == [f"OML / {n}" for n in labels]


def test_axes_fit_the_scores_unless_the_style_asks_for_the_full_range(viewed):
    matrix = {"forgetting": np.tile([[0.55], [0.56]], 20)}
    points = [scoring(0.55 + n / 500, f"arm {n}", learned=(10, 20)) for n in range(7)]
    points = [replace(point, arrays=point.arrays | matrix) for point in points]

    def spans(view):
        [curve], [final] = curves.score_curves(view, "test_accuracy"), finals.final_scores(view)
        [heat] = tasks.forgetting_maps(view)
        panel = curve.figure.axes[0]
        ticks = [label.get_text() for label in panel.get_yticklabels()]
        assert len(set(ticks)) == len(ticks) > 2
        colours = heat.figure.axes[0].images[0].get_clim()
        return panel.get_ylim(), final.figure.axes[0].get_xlim(), colours

    assert all(0.54 < low < 0.55 and 0.56 < high < 0.57 for low, high in spans(viewed(points)))
    assert all(low <= 0 and high >= 1 for low, high in spans(viewed(points, accuracy_axis="full")))


def test_panels_far_apart_get_their_own_scales_and_the_caption_says_so(viewed):
    scores = {("a", "sgd"): 0.2, ("b", "sgd"): 0.22, ("a", "lda"): 0.9, ("b", "lda"): 0.91}
    view = viewed([scoring(score, *arms) for arms, score in scores.items()])
    [drawing] = curves.score_curves(view, "test_accuracy")
    low, high = (panel.get_ylim() for panel in drawing.figure.axes)
    assert low[1] < 0.25 < 0.85 < high[0]
    assert "its own scale" in drawing.caption


def test_a_small_heat_map_has_its_scores_written_in(viewed):
    point = FakePoint(learned=(1, 2), arrays={"forgetting": [[0.9, np.nan], [0.25, 0.8]]})
    [drawing] = tasks.forgetting_maps(viewed([point]))
    written = {text.get_position(): text.get_text() for text in drawing.figure.axes[0].texts}
    assert written == {(1, 0): "90", (1, 1): "25", (2, 1): "80"}


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("replay_500", "ER-Reservoir (500)"),
        ("der_tuned", "DER++ (tuned)"),
        ("er_ace_lr_0.1", "ER-ACE (lr 0.1)"),
        ("no_replay", "No replay"),
        ("slow_sgd", "Slow SGD"),
        ("tuned_gemcl", "Tuned GeMCL"),
        ("scaled_prototypes", "Scaled prototypes"),
        ("der_500 (rivals)", "DER++ (500) (rivals)"),
        ("My_Own", "My_Own"),
    ],
)
def test_a_label_in_snake_case_gets_a_readable_name(viewed, label, name):
    [drawing] = curves.score_curves(viewed([FakePoint("scratch", label, learner="sgd")]))
    assert legend(drawing)[0] == name
