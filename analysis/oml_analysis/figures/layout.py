"""Which points share a panel, and the grid of panels at a paper's width."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oml_analysis.figures.render import StyledFigure
from oml_analysis.reading.study import Group
from oml_analysis.scores.conditions import Condition
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View

MAX_PANELS = 48

_NARROWEST_PANEL_EMS = 14
_LOWEST_PANEL_EMS = 14
_CHARACTER_EMS = 0.58


class Arrangement:
    """A panel for each condition and online arm, and in it a line for each pretraining arm.

    With a single pretraining arm, the online arms are the lines.
    """

    def __init__(self, view: View, conditions: Sequence[Condition]) -> None:
        every = [point for condition in conditions for point in condition.points]
        has_one_encoder = len({p.pretrain for p in every}) == 1 < len({p.online for p in every})
        by_learner = has_one_encoder or not view.names_pretraining
        self.view = view
        self.lines_by: Group = "online" if by_learner else "pretrain"
        panels_by: Group = "pretrain" if by_learner else "online"
        panels = []
        for condition in conditions:
            for arm, points in grouped(condition.points, lambda p: p.label(panels_by)).items():
                name = view.name(panels_by, arm).shown if view.names_pretraining else None
                title = [name, view.settings(condition.settings).shown]
                panels.append((", ".join(filter(None, title)), points))
        self.panels = panels[:MAX_PANELS]
        """Each panel's title and points."""
        self.points = list(dict.fromkeys(point for _, points in self.panels for point in points))

    def lines(self, points: Iterable[PointResults]) -> dict[str, list[PointResults]]:
        return grouped(points, lambda point: point.label(self.lines_by))

    def look(self, point: PointResults) -> Look:
        return self.view.look(self.lines_by, point.label(self.lines_by))


def abridged(panels: int) -> str:
    """Return a sentence for the caption if panels may have been left out."""
    return f" At most {MAX_PANELS} panels are drawn." if panels >= MAX_PANELS else ""


def em() -> float:
    """Return the font's size in inches."""
    return float(matplotlib.rcParams["font.size"]) / 72


def width_of(view: View, name: str, *, is_small: bool) -> float:
    in_a_column = is_small or name in view.style.in_a_column
    return view.style.column_width if in_a_column else view.style.text_width


def panel_grid(
    view: View, name: str, count: int, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """Make a figure as wide as a column for one panel, and as wide as the text for several."""
    width = width_of(view, name, is_small=count == 1)
    fitting = max(1, int(width / (_NARROWEST_PANEL_EMS * em())))
    columns = min(count, fitting, columns or (2 if count == 4 else 3 if count <= 9 else 4))
    height = max(0.72 * width / columns, _LOWEST_PANEL_EMS * em())
    rows = math.ceil(count / columns)
    figure = StyledFigure(view.style, width, rows * height + 2 * em())
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def grid_shape(panel: Axes) -> tuple[int, int]:
    """Return the rows and columns of the grid that holds the panel."""
    grid = panel.get_gridspec()
    return grid.get_geometry() if grid else (1, 1)


def characters_in(inches: float) -> int:
    return max(4, int(inches / (_CHARACTER_EMS * em())))


def characters_across(panel: Axes) -> int:
    """Return about how many characters fit the width that is left beside the tick labels."""
    inches = panel.figure.bbox.width / panel.figure.dpi / grid_shape(panel)[1]
    return characters_in(inches - 3 * em())


def set_title(panel: Axes, text: str, points: Iterable[PointResults] = ()) -> None:
    """Set a title. Any mark of test images is added last, so that no shortening can drop it."""
    title = textwrap.fill(text, characters_across(panel), max_lines=4)
    panel.set_title(marked(title, points).shown)


def drop_inner_labels(panels: Sequence[Axes]) -> None:
    """Drop an axis's label if the panel below it, or to its left, has the same."""
    columns = grid_shape(panels[0])[1]
    labels = [(panel.get_xlabel(), panel.get_ylabel()) for panel in panels]
    for index, panel in enumerate(panels):
        if index + columns < len(panels) and labels[index + columns][0] == labels[index][0]:
            panel.set_xlabel("")
        if index % columns and labels[index - 1][1] == labels[index][1]:
            panel.set_ylabel("")
