"""Figure 4: the final score against each axis of a grid, and against each drawn setting."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.reading.study import as_text
from oml_analysis.scores.conditions import Condition, conditions
from oml_analysis.scores.intervals import Band, Floats
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.scores.selection import best
from oml_analysis.styling.lines import Look
from oml_analysis.styling.view import View
from oml_runner.study.roles import sets_scenario

_TICK_LABELS = 12
_TICK_CHARACTERS = 40
_TUNING_LINE: Look = {"linestyle": ":", "marker": "", "lw": 0.8, "label": "Tuning score"}
_TUNING_DOTS: Look = {"linestyle": "", "marker": "+", "mew": 0.6, "label": "Tuning score"}


def every_axis(view: View) -> Iterator[Drawing]:
    for axis in view.study.axes:
        yield from one_axis(view, axis)


def one_axis(view: View, axis: str) -> Iterator[Drawing]:
    points = [point for point in view.selection.points if axis in point.axes]
    arranged = layout.Arrangement(view, _other_conditions(view, points, axis))
    # Scenarios never share a panel, so an axis that varies with them has nothing to show.
    if all(len(_axis_values(of_panel, axis)) < 2 for _, of_panel in arranged.panels):
        return
    is_condition = all(point.is_condition(axis) for point in points)
    is_drawn = any(axis in point.drawn for point in points)
    tuning = _TUNING_DOTS if is_drawn else _TUNING_LINE
    figure, axes = layout.panel_grid(view, "figure4", len(arranged.panels))
    for panel, (title, of_panel) in zip(axes, arranged.panels, strict=True):
        x_of = _lay_out(panel, of_panel, axis)
        for of_arm in arranged.lines(of_panel).values():
            if not is_drawn:
                rivals = grouped(of_arm, x_of.__getitem__)
                of_arm = [best(rivals[position]) for position in sorted(rivals)]
            x = np.array([x_of[point] for point in of_arm])
            look = arranged.look(of_arm[0])
            _draw_finals(panel, x, of_arm, look, is_drawn=is_drawn)
            if not is_condition:
                _draw_tuning(panel, x, of_arm, look | tuning, view)
        layout.set_title(panel, title)
        panel.set(xlabel=view.setting(axis), ylabel=METRIC_NAMES[of_panel[0].metric])
    scaling = scales.score_axes(view, axes, [of_panel for _, of_panel in arranged.panels])
    entries = list(marks.arm_entries(arranged, **({"linestyle": ""} if is_drawn else {})))
    entries.append(marks.interval_entry(points, band=not is_drawn))
    if not is_condition:
        entries += [tuning, marks.RING | {"label": "Selected"}]
    marks.add_legend(figure, entries, points)
    shown = "Where there are other axes, each value shows the point that tuning prefers. Bands"
    if is_drawn:
        shown = "Each marker is one point of the search. Whiskers"
    name = "figure4_" + re.sub(r"\W+", "_", axis, flags=re.ASCII).strip("_")[:100]
    what = f"{'score against' if is_condition else 'search over'} {view.setting(axis)}"
    caption = f"The score at the last count. {shown} are {view.intervals(points)}.{scaling}"
    yield Drawing(name, f"Figure 4. The {what}", caption + layout.abridged(len(axes)), figure)


def _other_conditions(view: View, points: Sequence[PointResults], axis: str) -> list[Condition]:
    """Group the points without the axis and the settings that follow it, such as zipped ones."""
    settings = view.selection.settings
    keys = {key for point in points for key in settings[point]}
    values = len(_axis_values(points, axis))
    following = {
        key
        for key in (keys if axis in keys else ())
        if not sets_scenario(key)
        and len({as_text([p.axes[axis], settings[p].get(key)]) for p in points}) == values
    }
    kept = {p: {k: v for k, v in settings[p].items() if k not in following} for p in points}
    return conditions(kept)


def _draw_finals(
    panel: Axes, x: Floats, points: Sequence[PointResults], look: Look, *, is_drawn: bool
) -> None:
    band = Band(*np.transpose([point.curves[point.metric].at(-1) for point in points]))
    if is_drawn:
        low, high = scales.on_scale(band.low), scales.on_scale(band.high)
        panel.vlines(x, low, high, color=look["color"], linewidth=0.5, alpha=0.6)
        marks.draw_scores(panel, x, band.mean, look | {"linestyle": ""})
    else:
        marks.draw_band(panel, x, band, look, errors=points[0].is_regression)


def _draw_tuning(
    panel: Axes, x: Floats, points: Sequence[PointResults], look: Look, view: View
) -> None:
    """Draw the tuning scores, and ring the final score of the point that they select."""
    marks.draw_scores(panel, x, np.array([point.tuning_score for point in points]), look)
    finals = scales.on_scale([point.curves[point.metric].mean[-1] for point in points])
    is_selected = [point in view.selection.rivals for point in points]
    panel.plot(x[is_selected], finals[is_selected], **marks.RING)


def _axis_values(points: Sequence[PointResults], axis: str) -> list[str]:
    """Return the axis's values: numbers in rising order, and anything else in the spec's."""
    values: list[Any] = [point.axes[axis] for point in points]
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    return list(dict.fromkeys(map(as_text, values)))


def _lay_out(panel: Axes, points: Sequence[PointResults], axis: str) -> dict[PointResults, float]:
    """Return each point's position: its value in a drawn range, or else the value's rank."""
    forms = {point.drawn.get(axis) for point in points}
    if forms <= {"uniform", "log_uniform"}:
        x_of = {point: float(point.axes[axis]) for point in points}
        if forms == {"log_uniform"}:
            panel.set_xscale("log")
            scales.log_ticks(panel.xaxis, max(x_of.values()) / min(x_of.values()))
        return x_of
    values = _axis_values(points, axis)
    width = layout.characters_across(panel)
    ticks = range(0, len(values), 1 + (len(values) - 1) // min(_TICK_LABELS, max(width // 3, 1)))
    # A whole encoder can be a value. Its position in the grid names it better than its first words.
    is_long = max(map(len, values)) > min(_TICK_CHARACTERS, width)
    labels = [f"value {tick + 1}" if is_long else values[tick] for tick in ticks]
    if len(labels) * (1 + max(map(len, labels))) > width:
        panel.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        panel.set_xticks(ticks, labels)
    panel.set_xlim(-0.4, len(values) - 0.6)
    return {point: values.index(as_text(point.axes[axis])) for point in points}
