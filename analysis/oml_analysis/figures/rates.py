"""The tuning score against the online learning rate."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.intervals import Floats, mean
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View

_MOST_LINES = 8


def learning_rates(view: View) -> Iterator[Drawing]:
    points = [p for p in view.selected if "lr" in p.candidates and len(_rates(p)) > 1]
    if not points:
        return
    arranged = layout.Arrangement(view, view.selection.by_condition(points))
    panels, entries = arranged.panels, list(marks.arm_entries(arranged))
    # So many peaks would hide one another, so each gets a panel.
    if len(panels) == 1 and _MOST_LINES < len(points) <= layout.MAX_PANELS:
        panels, entries = [(marked(view.point(p), [p]).shown, [p]) for p in points], []
    figure, axes = layout.panel_grid(view, "learning_rates", len(panels))
    for panel, (title, of_panel) in zip(axes, panels, strict=True):
        for point in of_panel:
            _draw(panel, point, arranged.look(point))
        layout.set_title(panel, title)
        quantity = "error" if of_panel[0].is_regression else "accuracy"
        panel.set(xlabel="Online learning rate", ylabel=f"Tuning {quantity}")
        scales.rate_axis(panel, np.unique(np.concatenate(list(map(_rates, of_panel)))))
    scaling = scales.score_axes(view, axes, [of_panel for _, of_panel in panels])
    marks.add_legend(figure, [*entries, marks.RING | {"label": "Chosen by a seed"}], points)
    caption = (
        "The tuning score at the last count, averaged over the seeds that tried the rate. Where a "
        "learner searches other settings too, each rate shows the best that was tried with it."
    )
    if any(panel.get_xscale() != "log" for panel in axes):
        caption += " A wide gap between rates is drawn as one decade."
    caption += scaling + layout.abridged(len(axes))
    yield Drawing("learning_rates", "Score against the online learning rate", caption, figure)


def _draw(panel: Axes, point: PointResults, look: Look) -> None:
    rates = _rates(point)
    seeds = [point.tuning_merits(run, -1, "lr") for run in point.runs]
    scores = point.sign * np.array([mean([s[r] for s in seeds if r in s], 0) for r in rates])
    # A line through the means of different seeds would show the seeds, and not the rate.
    of_all = np.all([np.isin(rates, tried) for tried in point.tried("lr")], axis=0)
    marks.draw_scores(panel, rates[of_all], scores[of_all], look)
    if not of_all.all():
        marks.draw_scores(panel, rates[~of_all], scores[~of_all], look | marks.DOTS)
    used = np.isin(rates, point.chosen("lr")[:, -1])
    panel.plot(rates[used], scales.on_scale(scores[used]), **marks.RING)


def _rates(point: PointResults) -> Floats:
    """Return the rates that a logarithmic axis can show. An own learner may also try 0."""
    rates = np.unique(np.concatenate(point.tried("lr")))
    return rates[rates > 0]
