"""The axes of scores and of counts, and their ticks."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import Colormap
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from oml_analysis.figures import layout
from oml_analysis.scores.intervals import Floats
from oml_analysis.scores.points import PointResults, grouped

# Predicting zero on sine scores 4.25. Far above that, an error's size says nothing more.
ERROR_CEILING = 100.0
ERROR_FLOOR = 1e-8

_CROWDED_MEDIAN = 0.3
_WIDEST_GAP_DECADES = 1.5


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
        panel.set_xlim(0, 1.04 * counts[-1])
        whole_ticks(panel.xaxis)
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


def score_axes(
    panels: Sequence[Axes], contents: Sequence[Sequence[PointResults]], *, zoom: bool = False
) -> None:
    """Give panels that are already drawn one scale: percent, or errors on a logarithmic one.

    Accuracies run from 0 to 100%, unless `zoom` fits the scale to them.
    """
    kinds = grouped(zip(panels, contents, strict=True), lambda pair: pair[1][0].is_regression)
    for regression, pairs in kinds.items():
        # Only the lines count, because an interval over few seeds can reach down to 0.
        drawn = np.concatenate([line.get_ydata() for panel, _ in pairs for line in panel.lines])
        low = max(np.nanmin(drawn, initial=ERROR_CEILING), ERROR_FLOOR)
        high = np.nanmax(drawn, initial=low)
        for panel, _ in pairs:
            panel.grid(axis="y")
            if regression:
                panel.set_ylim(low / 1.8, high * 1.8)
                panel.set_yscale("log")
                log_ticks(panel.yaxis, 3 * high / low)
            else:
                bottom, top = (max(low - 0.03, 0), min(high + 0.03, 1)) if zoom else (0, 1)
                panel.set_ylim(bottom - 0.02, top + 0.02)
                panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
                panel.yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    layout.drop_inner_labels(panels)
