"""Pretraining's loss, its validation score and what a method has logged, against its steps."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.points import grouped
from oml_analysis.styling.view import View
from oml_runner.core.errors import DamagedFileError
from oml_runner.study.storage.store import History

Curve = tuple[Sequence[int], Sequence[float]]

_CURVES_PER_ARM = 12
_LARGEST_LOSS = 1e6
_LONGEST_LABEL = 24
_LINES = (
    "A line for each seed of the selected grid points, or of an arm without results yet. "
    "Each panel has its own scale."
)


def training_curves(view: View) -> Iterator[Drawing]:
    histories = list(_histories(view))
    for name, quantity, keys in (
        ("training_loss", "Training loss", ("step", "loss")),
        ("training_validation", "Validation score", ("validation_step", "validation_score")),
    ):
        curves: dict[str, list[Curve]] = {}
        for arm, history in histories:
            steps, values = itemgetter(*keys)(history)
            if steps:
                curves.setdefault(arm, []).append((steps, values))
        if not curves:
            continue
        figure, axes = layout.panel_grid(view, name, min(len(curves), layout.MAX_PANELS))
        points = [point for point in view.selected if point.pretrain in curves]
        for panel, (arm, of_arm) in zip(axes, curves.items(), strict=False):
            _draw_curves(panel, of_arm, view.look("pretrain", arm)["color"], _LARGEST_LOSS)
            selected = (point for point in points if point.pretrain == arm)
            layout.set_title(panel, view.name("pretrain", arm).shown, selected)
            panel.set(xlabel="Pretraining step", ylabel=quantity)
        layout.drop_inner_labels(axes)
        marks.add_legend(figure, [], points)
        caption = _LINES + layout.abridged(len(axes))
        if name == "training_validation":
            caption += " The score is an accuracy, or in regression a mean squared error."
        yield Drawing(name, f"{quantity} during pretraining", caption, figure)


def logged_curves(view: View) -> Iterator[Drawing]:
    """Draw a panel for each name and arm that `step.log` was called with."""
    curves: dict[tuple[str, str], list[Curve]] = {}
    for arm, history in _histories(view):
        for name, curve in history.get("logged", {}).items():
            curves.setdefault((name, arm), []).append((curve["step"], curve["value"]))
    if not curves:
        return
    figure, axes = layout.panel_grid(view, "training_logged", min(len(curves), layout.MAX_PANELS))
    points = [point for point in view.selected if any(point.pretrain == a for _, a in curves)]
    for panel, ((name, arm), of_arm) in zip(axes, curves.items(), strict=False):
        _draw_curves(panel, of_arm, view.look("pretrain", arm)["color"], math.inf)
        selected = (point for point in points if point.pretrain == arm)
        layout.set_title(panel, view.name("pretrain", arm).shown, selected)
        panel.set(
            xlabel="Pretraining step", ylabel=textwrap.fill(name, _LONGEST_LABEL, max_lines=2)
        )
    layout.drop_inner_labels(axes)
    marks.add_legend(figure, [], points)
    caption = _LINES + layout.abridged(len(axes))
    yield Drawing("training_logged", "What the method logged", caption, figure)


def _histories(view: View) -> Iterator[tuple[str, History]]:
    """Yield each arm with the histories of its selected points, or else of all its points."""
    chosen = [run.entry for point in view.selected for run in point.runs]
    arms = grouped(view.study.entries, lambda entry: entry["pretrain"])
    arms |= grouped(chosen, lambda entry: entry["pretrain"])
    for arm, entries in arms.items():
        ids = list(dict.fromkeys(entry["pretraining_id"] for entry in entries))
        for pretraining_id in ids[:_CURVES_PER_ARM]:
            with suppress(DamagedFileError):  # The cautions name it.
                if history := view.study.history(pretraining_id):
                    yield arm, history


def _draw_curves(panel: Axes, curves: Sequence[Curve], colour: str, largest: float) -> None:
    for steps, values in curves:
        shown = np.minimum(np.asarray(values, dtype=np.float64), largest)
        marker = "o" if len(steps) < 20 else ""
        panel.plot(steps, shown, color=colour, lw=0.9, alpha=0.8, marker=marker, markersize=2.5)
    low, high = panel.dataLim.intervaly
    if 0 < 20 * low < high:
        panel.set_yscale("log")
        scales.log_ticks(panel.yaxis, high / low)
    else:
        panel.yaxis.set_major_formatter("{x:g}")
    panel.grid(axis="y")
    scales.whole_ticks(panel.xaxis)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
