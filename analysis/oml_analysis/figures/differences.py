"""Each pair of arms' difference from the baseline, with its intervals."""

import math
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing, StyledFigure
from oml_analysis.scores.comparisons import Comparison
from oml_analysis.scores.points import grouped
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View
from oml_analysis.styling.wording import baseline_caption, baseline_name, p_statement, tests_caption

Row = tuple[str, Comparison]
"""A condition's name, and a comparison under it."""

_MOST_ROWS = 60
_ROW_EMS = 1.5
_COLOUR = "#0072B2"
_DIFFERS: Look = {"color": _COLOUR, "linestyle": "", "marker": "o", "ms": 4.5, "mew": 0.9}
_UNSURE: Look = _DIFFERS | {"mfc": "white"}
_UNTESTED: Look = _DIFFERS | {"color": "0.4", "marker": "x"}
_CORRECTED: Look = {"color": _COLOUR, "lw": 0.8}
_ALONE: Look = {"color": "#B3D5E8", "lw": 5, "solid_capstyle": "butt"}


def from_baseline(view: View) -> Iterator[Drawing]:
    every = [
        (view.settings(condition.settings).shown, comparison)
        for condition, some in zip(view.selection.conditions, view.differences, strict=True)
        for comparison in sorted(some, key=_gain, reverse=True)
    ]
    for regression, rows in grouped(every, lambda row: row[1].first.is_regression).items():
        name = "differences_error" if regression else "differences_accuracy"
        caption = f"{baseline_caption(view)} {tests_caption(view, [c for _, c in rows])}"
        if len(rows) > _MOST_ROWS:
            caption += f" The first {_MOST_ROWS} of {len(rows):,} are drawn. The table has all."
        title = f"Differences from {baseline_name(view)}"
        yield Drawing(name, title, caption, _figure(view, name, rows[:_MOST_ROWS]))


def _gain(comparison: Comparison) -> float:
    gain = comparison.first.sign * comparison.difference.mean
    return -math.inf if math.isnan(gain) else gain


def _figure(view: View, name: str, rows: Sequence[Row]) -> Figure:
    by_condition = grouped(rows, lambda row: row[0])
    heights = [len(some) + 0.4 for some in by_condition.values()]
    width = layout.width_of(view, name, is_small=False)
    height = (3 * len(heights) + 1.5 + _ROW_EMS * sum(heights)) * layout.em()
    figure = StyledFigure(view.style, width, height)
    panels = list(figure.subplots(len(heights), squeeze=False, height_ratios=heights).flat)
    for panel, (condition, some) in zip(panels, by_condition.items(), strict=True):
        _draw_panel(view, panel, [comparison for _, comparison in some], width)
        panel.set_title(textwrap.shorten(condition, layout.characters_in(0.7 * width)), loc="right")
    points = [point for _, c in rows for point in (c.first, c.second)]
    base = textwrap.shorten(baseline_name(view), layout.characters_in(0.35 * width))
    base = marked(base, points[1::2]).shown
    label = f"Error less that of {base}" if points[0].is_regression else f"Points above {base}"
    panels[-1].set_xlabel(label, loc="right")
    marks.add_legend(figure, list(_legend([c for _, c in rows])), points)
    return figure


def _draw_panel(view: View, panel: Axes, rows: Sequence[Comparison], width: float) -> None:
    scale = rows[0].first.scale
    alone, corrected = np.clip(
        [[c.difference for c in rows], [c.corrected for c in rows]],
        -scales.ERROR_CEILING,
        scales.ERROR_CEILING,
    )
    # Intervals over few seeds are far wider than the differences, and may run off the axis.
    usual_margin = float(np.median(np.nan_to_num(alone[:, 2] - alone[:, 0])))
    low, high = scales.fitted(np.append(alone[:, 0], 0), corrected, 1.5 * usual_margin)
    margin = 0.05 * (high - low) or 0.01
    left, right = scale * (low - margin), scale * (high + margin)
    panel.axvline(0, color="0.2", lw=0.7)
    for y, comparison in enumerate(rows):
        panel.plot(scale * alone[y, 1:], [y, y], **_ALONE)
        ends = np.clip(scale * corrected[y, 1:], left, right)
        panel.plot(ends, [y, y], **_CORRECTED)
        for end, edge, arrow in zip(ends, (left, right), "<>", strict=True):
            marker = arrow if end == edge else "|"
            panel.plot([end], [y], marker=marker, clip_on=False, **_CORRECTED)
        look = _DIFFERS if comparison.differs else _UNSURE if comparison.is_tested else _UNTESTED
        panel.plot([scale * alone[y, 0]], [y], **look)
        place = panel.get_yaxis_transform()
        panel.text(1.03, y, _outcome(comparison), transform=place, va="center", size="small")
    names = (
        textwrap.shorten(view.pair(c.first).shown, layout.characters_in(0.4 * width)) for c in rows
    )
    labels = [marked(name, [c.first]).shown for name, c in zip(names, rows, strict=True)]
    panel.set_yticks(range(len(rows)), labels)
    panel.set(xlim=(left, right), ylim=(len(rows) - 0.3, -0.7))
    panel.xaxis.set_major_locator(MaxNLocator(round(width), steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter("{x:zg}")
    panel.grid(axis="x")


def _outcome(comparison: Comparison) -> str:
    form = "+z.3g" if comparison.first.is_regression else "+z.2f"
    text = f"{comparison.first.scale * comparison.difference.mean:{form}}".replace("-", "−")
    if not comparison.is_tested:
        return f"{text}, no test"
    return f"{text}, {p_statement(comparison.p_value)}"


def _legend(rows: Sequence[Comparison]) -> Iterator[Look]:
    if tested := [c for c in rows if c.is_tested]:
        units = " or ".join(sorted({c.over for c in tested}))
        yield _DIFFERS | {"label": "Corrected p < 0.05"}
        yield _UNSURE | {"label": "Could be chance"}
        yield _CORRECTED | {"label": "Corrected CI (an arrow if it runs off)"}
        yield _ALONE | {"label": f"Uncorrected 95% CI over {units}"}
    if len(tested) < len(rows):
        yield _UNTESTED | {"label": "Not tested"}
