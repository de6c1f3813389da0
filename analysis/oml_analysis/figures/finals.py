"""Each pair of arms at its last count, for studies whose curves are too many to tell apart."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from oml_analysis.figures import panels
from oml_analysis.figures.render import Drawing
from oml_analysis.figures.styles import Style, Styles
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.tables.summary import describe_intervals

_ROWS = range(7, 61)
_ROW_INCHES = 0.17
_LABEL_CHARACTERS = 40


def final_scores(selected: Sequence[PointResults], styles: Styles) -> Iterator[Drawing]:
    for metric, points in grouped(selected, lambda point: point.metric).items():
        if len(points) in _ROWS:
            name = "final_error" if metric == "test_mse" else "final_accuracy"
            caption = f"A row for each pair of arms. Whiskers are {describe_intervals(points)}."
            yield Drawing(name, "Final scores", caption, _rows(points, styles))


def _rows(points: Sequence[PointResults], styles: Styles) -> Figure:
    places: dict[PointResults, float] = {}
    for gaps, of_arm in enumerate(panels.by_online_arm(points).values()):
        for point in of_arm:
            places[point] = len(places) + gaps / 2
    bottom = max(places.values())
    figure, [panel] = panels.panel_grid(1, size=(5.6, 0.7 + _ROW_INCHES * bottom))
    for point, place in places.items():
        _draw_row(panel, point, place, styles[point.pretrain])
    [(usual, _)] = Counter(point.learned[-1] for point in points).most_common(1)
    labels = [_label(point, usual) for point in places]
    panel.set_yticks(list(places.values()), labels)
    panel.set_ylim(bottom + 0.7, -0.7)
    tasks = "functions" if points[0].is_regression else "classes"
    panel.set_xlabel(f"{METRIC_NAMES[points[0].metric]} after {usual} {tasks}")
    panel.grid(axis="x")
    if points[0].is_regression:
        low, high = panel.dataLim.intervalx
        panel.set_xlim(low / 1.6, high * 3)
        panel.set_xscale("log")
        panels.plain_log_ticks(panel.xaxis, high / low)
    else:
        panel.set_xlim(0, 1.08)
        panel.xaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    panels.add_legend(figure, [panels.interval_entry(points, band=False)], points)
    return figure


def _label(point: PointResults, usual_count: int) -> str:
    name = textwrap.fill(f"{point.pretrain} / {point.online}", _LABEL_CHARACTERS, max_lines=1)
    count = point.learned[-1]
    return panels.marked(name if count == usual_count else f"{name}, after {count}", [point])


def _draw_row(panel: Axes, point: PointResults, place: float, style: Style) -> None:
    score = point.curves[point.metric].at(-1)
    floor = panels.ERROR_FLOOR if point.is_regression else 0
    mean, low, high = np.maximum(panels.on_scale(score), floor)
    panel.plot([mean], [place], color=style["color"], marker=style["marker"])
    panel.plot([low, high], [place, place], color=style["color"], marker="|", linewidth=0.8)
    text = f"{score[0]:.3g}" if point.is_regression else f"{100 * score[0]:.1f}"
    end = np.fmax(mean, high), place
    panel.annotate(text, end, (5, 0), textcoords="offset points", va="center", fontsize=7)
