"""Each pair of arms at its last count, for studies whose curves are too many to tell apart."""

import textwrap
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing, StyledFigure
from oml_analysis.scores import published
from oml_analysis.scores.conditions import as_key, scenario_settings
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View
from oml_runner.study.roles import SCENARIO

ROWS = range(7, 61)

_ROW_EMS = 1.5
_PUBLISHED: Look = {"color": "0.2", "lw": 0.6, "marker": "D", "ms": 3, "mfc": "white", "mew": 0.6}
_PUBLISHED_BELOW = 0.36
"""A published score lies so many rows below ours, because the two often coincide."""


def final_scores(view: View, rows: Container[int] = ROWS) -> Iterator[Drawing]:
    """Draw a row for each point, if their number is among `rows` or a score was published."""
    for metric, points in grouped(view.selected, lambda point: point.metric).items():
        if len(points) in rows or (_sources(points) and len(points) < ROWS.start):
            name = "final_error" if metric == "test_mse" else "final_accuracy"
            caption = f"A row for each pair of arms. Whiskers are {view.intervals(points)}."
            if sources := _sources(points):
                caption += " Hollow markers and brackets are published means under the same "
                caption += f"protocol, with one standard deviation: {published.citations(sources)}."
            yield Drawing(name, "Final scores", caption, _rows(view, name, points))


def _sources(points: Sequence[PointResults]) -> list[published.Publication]:
    return list(dict.fromkeys(s.source for s in map(published.final_score, points) if s))


def _rows(view: View, name: str, points: Sequence[PointResults]) -> Figure:
    arranged = layout.Arrangement(view, view.selection.by_condition(points))
    # Half a row is left empty between the points that the curves show in different panels.
    blocks = enumerate([*(of_panel for _, of_panel in arranged.panels), points])
    block_of = {point: number for number, block in reversed(list(blocks)) for point in block}
    ordered = sorted(points, key=block_of.__getitem__)
    scenarios = list(grouped(ordered, lambda point: as_key(scenario_settings(point))).values())
    gaps = [np.unique([block_of[p] for p in some], return_inverse=True)[1] for some in scenarios]
    positions = [np.arange(len(before)) + before / 2 for before in gaps]
    usual = [Counter(p.learned[-1] for p in some).most_common(1)[0][0] for some in scenarios]
    labels = {
        point: _name(view, point) + f", after {point.learned[-1]}" * int(point.learned[-1] != count)
        for some, count in zip(scenarios, usual, strict=True)
        for point in some
    }
    longest = max(map(len, labels.values()))
    is_small = longest <= layout.characters_in(0.65 * view.style.column_width)
    width = layout.width_of(view, name, is_small=is_small)
    characters = min(longest, layout.characters_in(0.65 * width))
    rows = [y[-1] + 1.4 for y in positions]
    margin = 3 if len(rows) == 1 else 4.5
    figure = StyledFigure(
        view.style, width, (margin * len(rows) + _ROW_EMS * sum(rows)) * layout.em()
    )
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=rows).flat
    for panel, some, y, count in zip(panels, scenarios, positions, usual, strict=True):
        for point, position in zip(some, y, strict=True):
            _draw_row(panel, point, position, arranged.look(point))
        ticks = [marked(textwrap.shorten(labels[p], characters), [p]).shown for p in some]
        panel.set_yticks(y, ticks)
        if len(scenarios) > 1:
            panel.set_title(
                textwrap.shorten(some[0].scenario, layout.characters_in(width)), loc="right"
            )
        panel.set_ylim(y[-1] + 0.7, -0.7)
        # It is right-aligned, because long row labels leave the panel narrower than this one.
        score = METRIC_NAMES[some[0].metric]
        panel.set_xlabel(f"{score} after {count} {some[0].counted}", loc="right")
        _score_axis(view, panel, some, layout.characters_in(width) - characters)
    entries = [marks.interval_entry(points, band=False)]
    if names := " or ".join(source.name for source in _sources(points)):
        entries.append(_PUBLISHED | {"label": f"{names} ± SD, mean in brackets"})
    marks.add_legend(figure, entries, points)
    return figure


def _name(view: View, point: PointResults) -> str:
    """Name the arms and their condition, but for the scenario, which is the panel's title."""
    settings = {k: v for k, v in view.selection.own_condition(point).items() if k != SCENARIO}
    return ", ".join(filter(None, [view.pair(point).shown, view.settings(settings).shown]))


def _score_axis(view: View, panel: Axes, points: Sequence[PointResults], characters: int) -> None:
    panel.grid(axis="x")
    if points[0].is_regression:
        means = scales.on_scale([point.curves[point.metric].mean[-1] for point in points])
        low, high = np.maximum([means.min(), means.max()], scales.ERROR_FLOOR) * [0.5, 2]
        panel.set(xlim=(low, high), xscale="log")
        scales.log_ticks(panel.xaxis, high / low, characters)
    else:
        scores = [point.curves[point.metric].mean[-1] for point in points]
        scores += [theirs.mean / 100 for theirs in map(published.final_score, points) if theirs]
        panel.set_xlim(
            scales.accuracy_limits(view, *scales.fitted(scores, panel.dataLim.intervalx))
        )
        scales.percent_ticks(panel.xaxis, min(8, max(3, characters // 5)))


def _draw_row(panel: Axes, point: PointResults, y: float, look: Look) -> None:
    score = point.curves[point.metric].at(-1)
    floor = scales.ERROR_FLOOR if point.is_regression else 0
    mean, low, high = np.maximum(scales.on_scale(score), floor)
    panel.plot([mean], [y], color=look["color"], marker=look["marker"], clip_on=point.is_regression)
    panel.plot([low, high], [y, y], color=look["color"], marker="|", linewidth=0.8)
    text = f"{score.mean:.3g}" if point.is_regression else f"{100 * score.mean:.1f}"
    if theirs := published.final_score(point):
        ends = (theirs.mean + theirs.deviation * np.array([-1, 0, 1])) / 100
        panel.plot(ends, [y + _PUBLISHED_BELOW] * 3, markevery=[1], clip_on=False, **_PUBLISHED)
        text += f" ({theirs.mean:.1f})"
    panel.text(1.05, y, text, transform=panel.get_yaxis_transform(), va="center", size="small")
