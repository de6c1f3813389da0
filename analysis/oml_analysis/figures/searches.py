"""What the searches found: the score along each grid axis (Figure 4), and against the rate."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from oml_analysis.figures import panels
from oml_analysis.figures.render import Drawing
from oml_analysis.figures.styles import Styles
from oml_analysis.reading.study import as_text
from oml_analysis.scores.bootstrap import Band, Floats, mean
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.scores.selection import Selection, best
from oml_analysis.tables.summary import describe_intervals

_TICK_LABELS = 12
_TICK_CHARACTERS = 40


def grid_axes(selection: Selection, axes: Sequence[str], styles: Styles) -> Iterator[Drawing]:
    for axis in axes:
        points = [point for point in selection.points if axis in point.axes]
        if len(_axis_values(points, axis)) > 1:
            yield Drawing(
                "figure4_" + re.sub(r"\W+", "_", axis, flags=re.ASCII).strip("_")[:100],
                f"Figure 4. The search over {axis}",
                "The score at the last count. Where there are other axes, each value shows the "
                f"grid point that tuning prefers. Bands are {describe_intervals(points)}.",
                _grid_axis(points, axis, selection.selected, styles),
            )


def _axis_values(points: Sequence[PointResults], axis: str) -> list[str]:
    """Numbers in rising order, and anything else in the spec's."""
    values: list[Any] = [point.axes[axis] for point in points]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    return list(dict.fromkeys(map(as_text, values)))


def _grid_axis(
    points: Sequence[PointResults], axis: str, selected: Sequence[PointResults], styles: Styles
) -> Figure:
    arms = panels.by_online_arm(points)
    figure, axes = panels.panel_grid(len(arms))
    for panel, (title, of_panel) in zip(axes, arms.items(), strict=True):
        values = _axis_values(of_panel, axis)
        for arm, of_arm in grouped(of_panel, lambda point: point.pretrain).items():
            rivals = grouped(of_arm, lambda point: as_text(point.axes[axis]))
            x = [place for place, value in enumerate(values) if value in rivals]
            shown = [best(rivals[values[place]]) for place in x]
            band = Band(*np.transpose([point.curves[point.metric].at(-1) for point in shown]))
            tuning = np.array([point.tuning_score for point in shown])
            panels.draw_band(panel, x, band, styles[arm])
            panels.draw_scores(panel, x, tuning, styles[arm], linestyle=":", marker="", lw=1)
            is_selected = [point in selected for point in shown]
            _ring(panel, np.array(x)[is_selected], band.mean[is_selected])
        _label_values(panel, values)
        panels.set_title(panel, title)
        panel.set(xlabel=axis, ylabel=METRIC_NAMES[of_panel[0].metric])
    _score_axes(axes, list(arms.values()))
    marks = [("Tuning score", Line2D([], [], color="black", ls=":", lw=1)), _ring_entry("Selected")]
    entries = [*panels.arm_entries(points, styles), panels.interval_entry(points), *marks]
    panels.add_legend(figure, entries, points)
    return figure


def _label_values(panel: Axes, values: Sequence[str]) -> None:
    places = range(0, len(values), 1 + (len(values) - 1) // _TICK_LABELS)
    # A whole encoder can be a value. Its place in the grid names it better than its first words.
    is_long = max(map(len, values)) > _TICK_CHARACTERS
    labels = [f"value {place + 1}" if is_long else values[place] for place in places]
    if len(labels) * max(map(len, labels)) > 30:
        panel.set_xticks(places, labels, rotation=30, ha="right", rotation_mode="anchor")
    else:
        panel.set_xticks(places, labels)
    panel.set_xlim(-0.4, len(values) - 0.6)


def learning_rates(selected: Sequence[PointResults], styles: Styles) -> Iterator[Drawing]:
    points = [point for point in selected if len(_rates(point)) > 1]
    if not points:
        return
    arms = panels.by_online_arm(points)
    figure, axes = panels.panel_grid(len(arms))
    for panel, (title, of_panel) in zip(axes, arms.items(), strict=True):
        for point in of_panel:
            candidates = point.candidates["lr"]
            scores = mean(point.stack("tuning_score")[:, -1], axis=(0, 2))
            best_of = np.min if point.is_regression else np.max
            rates = _rates(point)
            at_rates = np.array([best_of(scores[candidates == rate]) for rate in rates])
            panels.draw_scores(panel, rates, at_rates, styles[point.pretrain])
            used = np.isin(rates, candidates[point.stack("chosen")[:, -1]])
            _ring(panel, rates[used], at_rates[used])
        panels.set_title(panel, title)
        quantity = "error" if of_panel[0].is_regression else "accuracy"
        panel.set(xscale="log", xlabel="Online learning rate", ylabel=f"Tuning {quantity}")
        panels.plain_log_ticks(panel.xaxis, panel.dataLim.xmax / panel.dataLim.xmin)
    _score_axes(axes, list(arms.values()))
    entries = [*panels.arm_entries(points, styles), _ring_entry("Chosen by a seed")]
    panels.add_legend(figure, entries, points)
    yield Drawing(
        "learning_rates",
        "Score against the online learning rate",
        "The tuning score at the last count, averaged over seeds. Where a learner searches other "
        "settings too, each rate shows the best of them.",
        figure,
    )


def _rates(point: PointResults) -> Floats:
    """Those that a logarithmic axis can show. A user's learner may also try a rate of 0."""
    rates = np.unique(point.candidates.get("lr", np.empty(0)))
    return rates[rates > 0]


def _score_axes(axes: Sequence[Axes], contents: Sequence[Sequence[PointResults]]) -> None:
    kinds = grouped(zip(axes, contents, strict=True), lambda pair: pair[1][0].is_regression)
    for regression, pairs in kinds.items():
        panels.score_axes([panel for panel, _ in pairs], regression=regression, zoom=True)


def _ring_marker(x: ArrayLike, y: ArrayLike) -> Line2D:
    return Line2D(x, y, linestyle="", marker="o", ms=8, mfc="none", mec="black", mew=0.7)


def _ring(panel: Axes, x: ArrayLike, scores: ArrayLike) -> None:
    panel.add_line(_ring_marker(x, panels.on_scale(scores)))


def _ring_entry(label: str) -> panels.LegendEntry:
    return label, _ring_marker([], [])
