"""The tuning score against the online learning rate."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.intervals import Floats, mean
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.lines import LineLook
from oml_analysis.styling.view import View

_OF_SOME_SEEDS = "Tried by some seeds only"
_DOTS: dict[str, Any] = {"linestyle": "", "marker": ".", "markersize": 3, "label": _OF_SOME_SEEDS}


def learning_rates(view: View) -> Iterator[Drawing]:
    points = [
        point for point in view.selected if "lr" in point.candidates and len(_rates(point)) > 1
    ]
    if not points:
        return
    arranged = layout.arrange(view, view.selection.by_condition(points))
    figure, axes = layout.panel_grid(view, "learning_rates", len(arranged.panels))
    for panel, (title, of_panel) in zip(axes, arranged.panels, strict=True):
        for point in of_panel:
            _draw(panel, point, arranged.look(point))
        layout.set_title(panel, title)
        quantity = "error" if of_panel[0].is_regression else "accuracy"
        panel.set(xlabel="Online learning rate", ylabel=f"Tuning {quantity}")
        scales.rate_axis(panel, np.unique(np.concatenate(list(map(_rates, of_panel)))))
    scales.score_axes(axes, [of_panel for _, of_panel in arranged.panels], zoom=True)
    entries = [*marks.arm_entries(arranged), ("Chosen by a seed", marks.ring())]
    if any(line.get_label() == _OF_SOME_SEEDS for panel in axes for line in panel.lines):
        entries.append((_OF_SOME_SEEDS, Line2D([], [], color="black", **_DOTS)))
    marks.add_legend(figure, entries, points)
    caption = (
        "The tuning score at the last count, averaged over the seeds that tried the rate. Where a "
        "learner searches other settings too, each rate shows the best that was tried with it."
    )
    if any(panel.get_xscale() != "log" for panel in axes):
        caption += " A wide gap between rates is drawn as one decade."
    caption += layout.abridged(len(axes))
    yield Drawing("learning_rates", "Score against the online learning rate", caption, figure)


def _draw(panel: Axes, point: PointResults, look: LineLook) -> None:
    rates = _rates(point)
    scores = np.array([_score_at(point, rate) for rate in rates])
    # A line through the means of different seeds would show the seeds, and not the rate.
    of_all = np.all([np.isin(rates, tried) for tried in point.tried("lr")], axis=0)
    marks.draw_scores(panel, rates[of_all], scores[of_all], look)
    if not of_all.all():
        marks.draw_scores(panel, rates[~of_all], scores[~of_all], look, **_DOTS)
    used = np.isin(rates, point.chosen("lr")[:, -1])
    panel.add_line(marks.ring(rates[used], scores[used]))


def _rates(point: PointResults) -> Floats:
    """Those that a logarithmic axis can show. A user's learner may also try a rate of 0."""
    rates = np.unique(np.concatenate(point.tried("lr")))
    return rates[rates > 0]


def _score_at(point: PointResults, rate: float) -> float:
    merits = [
        (point.sign * mean(run.arrays["tuning_score"][-1][rates == rate], axis=1)).max()
        for run, rates in zip(point.runs, point.tried("lr"), strict=True)
        if rate in rates
    ]
    return point.sign * float(mean(merits, axis=0))
