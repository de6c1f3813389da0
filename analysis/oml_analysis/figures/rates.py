"""The tuning score against the online learning rate."""

from collections.abc import Iterator

import numpy as np

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.intervals import Floats, mean
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.view import View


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
            rates = _rates(point)
            scores = np.array([_score_at(point, rate) for rate in rates])
            marks.draw_scores(panel, rates, scores, arranged.look(point))
            used = np.isin(rates, point.chosen("lr")[:, -1])
            panel.add_line(marks.ring(rates[used], scores[used]))
        layout.set_title(panel, title)
        quantity = "error" if of_panel[0].is_regression else "accuracy"
        panel.set(xscale="log", xlabel="Online learning rate", ylabel=f"Tuning {quantity}")
        scales.plain_log_ticks(panel.xaxis, panel.dataLim.xmax / panel.dataLim.xmin)
    scales.score_axes(axes, [of_panel for _, of_panel in arranged.panels], zoom=True)
    entries = [*marks.arm_entries(arranged), ("Chosen by a seed", marks.ring())]
    marks.add_legend(figure, entries, points)
    yield Drawing(
        "learning_rates",
        "Score against the online learning rate",
        "The tuning score at the last count, averaged over the seeds that tried the rate. Where a "
        "learner searches other settings too, each rate shows the best of them."
        + layout.abridged(len(axes)),
        figure,
    )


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
