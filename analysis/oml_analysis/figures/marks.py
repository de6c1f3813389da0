"""Curves, bands and rings, and the legend that explains them."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from oml_analysis.figures import layout
from oml_analysis.figures.scales import ERROR_CEILING, on_scale
from oml_analysis.scores.intervals import Band, Floats
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import TEST_IMAGES_NOTE, interval_units, marked

OFF_SCALE = f"Error over {ERROR_CEILING:g}, or diverged"
BAND: Look = {"alpha": 0.16, "linewidth": 0}
RING: Look = {"linestyle": "", "marker": "o", "ms": 8, "mfc": "none", "mec": "black", "mew": 0.7}
# The legend explains each of these by its label, in any figure that uses it.
CHANCE: Look = {"color": "0.4", "lw": 0.7, "linestyle": (0, (1, 2)), "label": "Chance"}
DOTS: Look = {"linestyle": "", "marker": ".", "ms": 3, "label": "Tried by some seeds only"}
_CROSSES: Look = {"marker": "x", "ms": 7, "mew": 1.2, "linestyle": "", "label": OFF_SCALE}
_UPPER_HALF: Look = {"linestyle": "", "label": "Upper half only, where a band reaches 0"}
_LEGEND_LINE_EMS = 1.3
_HANDLE_CHARACTERS = 7
_SMALL_FONT = 0.833


def draw_scores(panel: Axes, x: ArrayLike, scores: Floats, look: Look) -> None:
    panel.plot(x, on_scale(scores), **look)
    mark_off_scale(panel, x, scores, look["color"])


def draw_band(panel: Axes, x: ArrayLike, band: Band, look: Look, *, errors: bool) -> None:
    # Errors have a logarithmic axis, on which a band down to 0 would cover all below it.
    is_cut = errors & (band.low <= 0)
    low, high = on_scale(np.where(is_cut, band.mean, band.low)), on_scale(band.high)
    if len(low) > 1:
        panel.fill_between(x, low, high, color=look["color"], **BAND)
        panel.collections[-1].set_label(_UPPER_HALF["label"] if is_cut.any() else "")
    else:
        panel.vlines(x, on_scale(band.low), high, color=look["color"])
    draw_scores(panel, x, band.mean, look)


def draw_curve(panel: Axes, point: PointResults, metric: str, look: Look) -> None:
    draw_band(panel, point.learned, point.curves[metric], look, errors=point.is_regression)


def mark_off_scale(panel: Axes, x: ArrayLike, scores: Floats, colour: str) -> None:
    if (beyond := scores > ERROR_CEILING).any():
        panel.plot(np.asarray(x)[beyond], on_scale(scores[beyond]), color=colour, **_CROSSES)


def arm_entries(arranged: layout.Arrangement, **line: Any) -> Iterator[Look]:
    for arm, points in arranged.lines(arranged.points).items():
        label = marked(arranged.view.name(arranged.lines_by, arm), points).shown
        yield arranged.look(points[0]) | line | {"label": label}


def interval_entry(points: Sequence[PointResults], *, band: bool = True) -> Look:
    """Say what the intervals cover, also where the figure is shown without its caption."""
    shaded = {"color": "0.87", "linewidth": 6, "solid_capstyle": "butt"}
    whisker = {"color": "0.15", "linestyle": "", "marker": "|", "markersize": 8}
    return (shaded if band else whisker) | {"label": f"95% CI over {interval_units(points)}"}


def add_legend(figure: Figure, entries: Sequence[Look], points: Sequence[PointResults]) -> None:
    """Add one legend under the panels, which also explains the marks that they use."""
    drawn = {m.get_label() for panel in figure.axes for m in (*panel.lines, *panel.collections)}
    entries = [*entries, *(m for m in (CHANCE, DOTS, _CROSSES, _UPPER_HALF) if m["label"] in drawn)]
    if any(point.used_test_images for point in points):
        entries.append({"linestyle": "", "label": TEST_IMAGES_NOTE})
    if not entries:
        return
    characters = layout.characters_in(figure.get_figwidth() / _SMALL_FONT)
    labels = [textwrap.wrap(entry["label"], min(50, characters - 10)) for entry in entries]
    columns = _columns([max(map(len, lines), default=0) for lines in labels], characters)
    handles = [Line2D([], [], **{"color": "black", **entry}) for entry in entries]
    options: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "columnspacing": 1}
    legend = figure.legend(handles, ["label"] * len(entries), **options)
    # Older matplotlib would drop the labels that start with an underscore, if given them at once.
    for text, lines in zip(legend.get_texts(), labels, strict=True):
        text.set_text("\n".join(lines))
    height = max(part.sum() for part in np.array_split(list(map(len, labels)), columns))
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_EMS * layout.em() * (height + 1))


def _columns(lengths: list[int], characters: int) -> int:
    """Return the number of columns that fills as few rows as fit, evenly."""
    for rows in range(1, len(lengths)):
        columns = math.ceil(len(lengths) / rows)
        widths = (part.max() + _HANDLE_CHARACTERS for part in np.array_split(lengths, columns))
        if sum(widths) <= characters:
            return columns
    return 1
