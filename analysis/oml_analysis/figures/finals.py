"""Each pair of arms at its last count, for studies whose curves are too many to tell apart."""

import textwrap
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.lines import LineLook
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View
from oml_analysis.tables.cells import describe_intervals

ROWS = range(7, 61)

_ROW_EMS = 1.4


def final_scores(view: View, rows: Container[int] = ROWS) -> Iterator[Drawing]:
    """Made only if the number of points is among `rows`."""
    for metric, points in grouped(view.selected, lambda point: point.metric).items():
        if len(points) in rows:
            name = "final_error" if metric == "test_mse" else "final_accuracy"
            whiskers = describe_intervals(view, points)
            caption = f"A row for each pair of arms. Whiskers are {whiskers}."
            yield Drawing(name, "Final scores", caption, _rows(view, name, points))


def _rows(view: View, name: str, points: Sequence[PointResults]) -> Figure:
    arranged = layout.arrange(view, view.selection.by_condition(points))
    places: dict[PointResults, float] = {}
    blocks = [of_panel for _, of_panel in arranged.panels]
    for gaps, block in enumerate([*blocks, points]):
        for point in block:
            places.setdefault(point, len(places) + gaps / 2)
    bottom = max(places.values())
    [(usual, _)] = Counter(point.learned[-1] for point in points).most_common(1)
    labels = [_label(view, point, usual) for point in places]
    is_small = max(map(len, labels)) <= layout.characters_in(0.65 * view.style.column_width)
    width = layout.width_of(view, name, is_small=is_small)
    figure = layout.blank_figure(view, width, (5 + _ROW_EMS * bottom) * layout.em())
    panel = figure.add_subplot()
    for point, place in places.items():
        _draw_row(panel, point, place, arranged.look(point))
    room = layout.characters_in(0.65 * width)
    short = (textwrap.shorten(label, room) for label in labels)
    ticks = [marked(label, [point]).shown for label, point in zip(short, places, strict=True)]
    panel.set_yticks(list(places.values()), ticks)
    panel.set_ylim(bottom + 0.7, -0.7)
    tasks = "functions" if points[0].is_regression else "classes"
    # Right-aligned, because long row labels leave the panel narrower than this one.
    panel.set_xlabel(f"{METRIC_NAMES[points[0].metric]} after {usual} {tasks}", loc="right")
    panel.grid(axis="x")
    if points[0].is_regression:
        means = np.maximum(
            scales.on_scale([p.curves[p.metric].mean[-1] for p in points]), scales.ERROR_FLOOR
        )
        low, high = means.min() / 2, means.max() * 2
        panel.set(xlim=(low, high), xscale="log")
        scales.plain_log_ticks(panel.xaxis, high / low, width - layout.inches_of(labels, room))
    else:
        panel.set_xlim(0, 1)
        panel.xaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    marks.add_legend(figure, [marks.interval_entry(points, band=False)], points)
    return figure


def _label(view: View, point: PointResults, usual_count: int) -> str:
    name, count = view.point(point), point.learned[-1]
    return name if count == usual_count else f"{name}, after {count}"


def _draw_row(panel: Axes, point: PointResults, place: float, look: LineLook) -> None:
    score = point.curves[point.metric].at(-1)
    floor = scales.ERROR_FLOOR if point.is_regression else 0
    mean, low, high = np.maximum(scales.on_scale(score), floor)
    panel.plot([mean], [place], color=look["color"], marker=look["marker"])
    panel.plot([low, high], [place, place], color=look["color"], marker="|", linewidth=0.8)
    text = f"{score.mean:.3g}" if point.is_regression else f"{100 * score.mean:.1f}"
    panel.text(1.03, place, text, transform=panel.get_yaxis_transform(), va="center", size="small")
