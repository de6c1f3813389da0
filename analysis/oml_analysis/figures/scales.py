"""The axes of scores and of counts, and their ticks."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import Colormap
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from oml_analysis.figures import layout
from oml_analysis.scores.intervals import ACCURACIES, Floats
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.styling.view import View

# Predicting zero on sine scores 4.25. Far above that, an error's size says nothing more.
ERROR_CEILING = 100.0
ERROR_FLOOR = 1e-8

_CROWDED_MEDIAN = 0.3
_WIDEST_GAP_DECADES = 1.5
_LEAST_REACH = 0.03
_LEAST_MARGIN = 0.002
_LEAST_SHARE = 0.25


def on_scale(scores: ArrayLike) -> Floats:
    """Return scores as they are drawn. Accuracies lie well inside the limits; errors may not."""
    return np.minimum(np.asarray(scores, dtype=np.float64), ERROR_CEILING)


def colour_map(name: str) -> Colormap:
    """Return the map with white NaN cells. Transparent ones get grey fringes in PDF viewers."""
    return colormaps[name].with_extremes(bad="white")


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))


def log_ticks(axis: Axis, span: float, characters: int | None = None) -> None:
    """Label a logarithmic axis whose ends differ by the factor `span` with ordinary numbers."""
    labels = 7
    if isinstance(axis, XAxis):  # Labels side by side need more space than stacked ones.
        labels = (characters or layout.characters_across(axis.axes)) // 7
    decades = math.log10(span)
    steps = next((s for s in [(1.0, 2.0, 5.0), (1.0, 3.0)] if decades * len(s) <= labels), (1.0,))
    axis.set_major_locator(LogLocator(subs=steps, numticks=8 if steps[1:] else max(labels, 3) + 1))
    axis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))
    axis.set_minor_locator(NullLocator())


def _short(value: float) -> str:
    return f"{value:g}".replace("e-0", "e-").replace("e+0", "e")


def rate_axis(panel: Axes, rates: Floats) -> None:
    """Give the sorted rates a logarithmic axis, on which far probes don't crowd out the others."""
    decades = np.log10(rates)
    is_wide = np.diff(decades) > _WIDEST_GAP_DECADES
    if not is_wide.any():
        panel.set_xscale("log")
        log_ticks(panel.xaxis, rates[-1] / rates[0])
        return
    # The axis ends half a decade beyond the rates.
    decades = np.array([decades[0] - 0.5, *decades, decades[-1] + 0.5])
    knots = np.cumsum([0, *np.where([False, *is_wide, False], 1, np.diff(decades))])

    def position(rate: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.log10(np.maximum(rate, 10 ** decades[0])), decades, knots))

    panel.set_xscale("function", functions=(position, lambda x: 10 ** np.interp(x, knots, decades)))
    panel.set_xlim(10 ** decades[0], 10 ** decades[-1])
    spacing = knots[-1] * 5.5 / layout.characters_across(panel)
    ticks: list[float] = []
    for tick in np.unique(10 ** np.round(decades[1:-1]))[::-1]:
        if not ticks or position(ticks[-1]) - position(tick) >= spacing:
            ticks.append(tick)
    panel.set_xticks(ticks[::-1], map(_short, ticks[::-1]))


def count_axis(panel: Axes, points: Sequence[PointResults]) -> None:
    """Set up the axis of counts, logarithmic if most would otherwise crowd at the left edge."""
    counts = np.unique(np.concatenate([point.learned for point in points])).tolist()
    panel.set_xlabel(f"{points[0].counted.capitalize()} learned")
    if np.median(counts) > _CROWDED_MEDIAN * counts[-1]:
        margin = 0.05 * (counts[-1] - counts[0]) or 1
        panel.set_xlim(counts[0] - margin, counts[-1] + margin)
        whole_ticks(panel.xaxis)
        if len(counts) * (len(str(counts[-1])) + 3) <= layout.characters_across(panel):
            panel.set_xticks(counts)
        return
    span = counts[-1] / counts[0]
    panel.set(xscale="log", xlim=(counts[0] / span**0.04, counts[-1] * span**0.04))
    labels = layout.characters_across(panel) / (len(str(counts[-1])) + 2)
    ticks = [counts[-1]]
    for count in reversed(counts):
        if ticks[-1] / count >= span ** (1 / labels):
            ticks.append(count)
    panel.set_xticks(ticks[::-1], map(str, ticks[::-1]))
    panel.xaxis.set_minor_locator(NullLocator())


def fitted(
    values: ArrayLike, ends: ArrayLike, least_reach: float = _LEAST_REACH
) -> tuple[float, float]:
    """Return the range of the values, and of as much of their intervals' `ends` as leaves room.

    An interval over two seeds can be so wide that it would press all values into one line.
    """
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    reach = max((high - low) / 2, least_reach)
    shown = np.clip(np.append(ends, [low, high]), low - reach, high + reach)
    return float(np.nanmin(shown)), float(np.nanmax(shown))


def accuracy_limits(view: View, low: float, high: float) -> tuple[float, float]:
    """Return the limits of an axis that shows accuracies from `low` to `high`."""
    if view.style.accuracy_axis == "full":
        low, high = ACCURACIES
    margin = max(0.04 * (high - low), _LEAST_MARGIN)
    return low - margin, high + margin


def percent_ticks(axis: Axis, most: int = 6) -> None:
    """Label round accuracies, with as many decimals as they need."""
    low, high = axis.get_view_interval()
    ticks = np.round(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high), 9)
    axis.set_ticks(ticks[(max(low, 0) <= ticks) & (ticks <= min(high, 1))])
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:zg}%"))


def score_axes(
    view: View, panels: Sequence[Axes], contents: Sequence[Sequence[PointResults]]
) -> str:
    """Fit the scale of panels that are already drawn: percent, or errors on a logarithmic one.

    Return a sentence for the caption if panels of one quantity differ in their scales.
    """
    is_error = {p: points[0].is_regression for p, points in zip(panels, contents, strict=True)}
    is_shared = True
    for alike in grouped(panels, Axes.get_ylabel).values():
        if is_error[alike[0]]:
            _error_axes(alike)
        else:
            is_shared &= _accuracy_axes(view, alike)
    for panel in panels:
        panel.grid(axis="y")
    layout.drop_inner_labels(panels)
    return "" if is_shared else " Each panel has its own scale."


def _error_axes(panels: Sequence[Axes]) -> None:
    # Only the lines count, because an interval over few seeds can reach down to 0.
    drawn = np.concatenate([line.get_ydata() for panel in panels for line in panel.lines])
    low = max(np.nanmin(drawn, initial=ERROR_CEILING), ERROR_FLOOR)
    high = np.nanmax(drawn, initial=low)
    for panel in panels:
        panel.set_ylim(low / 1.8, high * 1.8)
        panel.set_yscale("log")
        log_ticks(panel.yaxis, 3 * high / low)


def _accuracy_axes(view: View, panels: Sequence[Axes]) -> bool:
    """Give the panels one scale, unless that would flatten one of them. Return whether it did."""
    own = np.array([accuracy_limits(view, *_drawn_range(panel)) for panel in panels])
    common = own.min(), own.max()
    is_shared = bool(np.ptp(own, axis=1).min() >= _LEAST_SHARE * np.ptp(own))
    for panel, (low, high) in zip(panels, own, strict=True):
        panel.set_ylim(*(common if is_shared else (low, high)))
        percent_ticks(panel.yaxis)
    return is_shared


def _drawn_range(panel: Axes) -> tuple[float, float]:
    scores = np.concatenate([line.get_ydata() for line in panel.lines])
    if np.isnan(scores).all():
        return ACCURACIES
    ends = panel.dataLim.intervaly
    return fitted(scores, ends[np.isfinite(ends)])
