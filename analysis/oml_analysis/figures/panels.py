"""The parts that figures are built from: grids of panels, score axes, curves and legends."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from oml_analysis.figures.styles import Style, Styles
from oml_analysis.scores.bootstrap import Band, Floats
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.tables.summary import interval_unit

# Predicting zero on sine scores 4.25. Far above that, an error's size says nothing more.
ERROR_CEILING = 100.0
ERROR_FLOOR = 1e-8
OFF_SCALE = f"Error over {ERROR_CEILING:g}, or diverged"
TEST_IMAGES_MARK = "†"

LegendEntry = tuple[str, Line2D]

_CHARACTERS_PER_INCH = 15
_LEGEND_LINE_INCHES = 0.16


def panel_grid(
    count: int, columns: int | None = None, size: tuple[float, float] | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each of `size` inches. Few panels are drawn larger."""
    columns = min(count, columns or (2 if count == 4 else 3 if count <= 9 else 4))
    rows = math.ceil(count / columns)
    width, height = size or {1: (4.6, 2.9), 2: (3.4, 2.5)}.get(columns, (2.5, 2.1))
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def by_online_arm(points: Sequence[PointResults]) -> dict[str, list[PointResults]]:
    """The points of each panel, by its title. Data sets never share a panel."""
    mixed = len({point.dataset for point in points}) > 1
    return grouped(points, lambda p: f"{p.online} on {p.dataset}" if mixed else p.online)


def marked(label: str, points: Iterable[PointResults]) -> str:
    return f"{label} {TEST_IMAGES_MARK}" if any(p.used_test_images for p in points) else label


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * _CHARACTERS_PER_INCH))


def grid_shape(panel: Axes) -> tuple[int, int]:
    """The rows and columns of the grid that holds the panel."""
    grid = panel.get_gridspec()
    return grid.get_geometry() if grid else (1, 1)


def set_title(panel: Axes, text: str) -> None:
    figure_inches = panel.figure.bbox.width / panel.figure.dpi
    panel.set_title(wrapped(text, 0.75 * figure_inches / grid_shape(panel)[1]))


def colour_map(name: str) -> Colormap:
    """NaN cells are white. Left transparent, they get grey fringes in PDF viewers."""
    return colormaps[name].with_extremes(bad="white")


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5]))


def plain_log_ticks(axis: Axis, span: float) -> None:
    """Label a logarithmic axis whose ends differ by the factor `span` with plain numbers."""
    # Labels side by side need more room than labels above one another.
    sideways = isinstance(axis, XAxis)
    decades_from = 100 if sideways else 300
    steps = (1.0,) if span > decades_from else (1.0, 3.0) if span > 20 else (1.0, 2.0, 5.0)
    axis.set_major_locator(LogLocator(subs=steps, numticks=5 if sideways and span > 1e4 else 8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("e-0", "e-")))
    axis.set_minor_locator(NullLocator())


def on_scale(scores: ArrayLike) -> Floats:
    """Scores as they are drawn. Accuracies lie well inside the limits; errors may not."""
    return np.minimum(np.asarray(scores, dtype=np.float64), ERROR_CEILING)


def score_axes(panels: Sequence[Axes], *, regression: bool, zoom: bool = False) -> None:
    """Give panels that are already drawn one scale: percent, or errors on a logarithmic one.

    Accuracies run from 0 to 100%, unless `zoom` fits the scale to them.
    """
    low = max(min(panel.dataLim.ymin for panel in panels), ERROR_FLOOR)
    high = max(*(panel.dataLim.ymax for panel in panels), low)
    for panel in panels:
        panel.grid(axis="y")
        if regression:
            panel.set_ylim(low / 1.6, high * 1.6)
            panel.set_yscale("log")
            plain_log_ticks(panel.yaxis, high / low)
        else:
            bottom, top = (max(low - 0.03, 0), min(high + 0.03, 1)) if zoom else (0, 1)
            panel.set_ylim(bottom - 0.02, top + 0.02)
            panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
            panel.yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))


def draw_scores(panel: Axes, x: ArrayLike, scores: Floats, style: Style, **line: Any) -> None:
    panel.plot(x, on_scale(scores), **{**style, **line})
    mark_off_scale(panel, x, scores, style["color"])


def draw_band(panel: Axes, x: ArrayLike, band: Band, style: Style) -> None:
    low, high = on_scale(band.low), on_scale(band.high)
    if len(low) > 1:
        panel.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    else:
        panel.vlines(x, low, high, color=style["color"])
    draw_scores(panel, x, band.mean, style)


def _off_scale_marker(x: ArrayLike, y: ArrayLike, colour: str) -> Line2D:
    return Line2D(x, y, color=colour, marker="x", ms=7, mew=1.2, linestyle="", label=OFF_SCALE)


def mark_off_scale(panel: Axes, x: ArrayLike, scores: Floats, colour: str) -> None:
    if (beyond := scores > ERROR_CEILING).any():
        panel.add_line(_off_scale_marker(np.asarray(x)[beyond], on_scale(scores[beyond]), colour))


def arm_entries(points: Sequence[PointResults], styles: Styles) -> list[LegendEntry]:
    arms = grouped(points, lambda point: point.pretrain)
    return [(marked(arm, of_arm), Line2D([], [], **styles[arm])) for arm, of_arm in arms.items()]


def interval_entry(points: Sequence[PointResults], *, band: bool = True) -> LegendEntry:
    """Says what the intervals cover, also where the figure is shown without its caption."""
    units = " or ".join(sorted(set(map(interval_unit, points))))
    shaded = Line2D([], [], color="0.87", linewidth=6, solid_capstyle="butt")
    whisker = Line2D([], [], color="0.15", linestyle="", marker="|", markersize=8)
    return f"95% interval across {units}", shaded if band else whisker


def add_legend(
    figure: Figure, entries: Sequence[LegendEntry], points: Sequence[PointResults]
) -> None:
    """One legend under the panels, which also explains the marks that they use."""
    entries = list(entries)
    if any(line.get_label() == OFF_SCALE for panel in figure.axes for line in panel.lines):
        entries.append((OFF_SCALE, _off_scale_marker([], [], "black")))
    if any(point.used_test_images for point in points):
        entries.append((f"{TEST_IMAGES_MARK} Tuned on test images", Line2D([], [], linestyle="")))
    if not entries:
        return
    width = figure.get_figwidth()
    labels = [wrapped(label, min(3.4, width - 0.6)) for label, _ in entries]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    fitting = max(1, int(width / (longest / (_CHARACTERS_PER_INCH + 2) + 0.5)))
    rows = math.ceil(len(entries) / fitting)
    legend = figure.legend(
        [handle for _, handle in entries],
        ["label"] * len(entries),
        loc="outside lower center",
        ncols=math.ceil(len(entries) / rows),
        columnspacing=1.2,
    )
    # Set afterwards, because older matplotlib drops the labels that start with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    lines = rows + sum(label.count("\n") for label in labels)
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * (lines + 1))
