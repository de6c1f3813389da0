"""The score of each task: at the stream's end (Figures 1b and 1c), and along the stream."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.intervals import mean
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.lines import Look
from oml_analysis.styling.view import View

_MOST_WRITTEN_ROWS = 10
_LUMINANCE = np.array([0.3, 0.59, 0.11])


def error_per_function(view: View) -> Iterator[Drawing]:
    points = [point for point in view.selected if point.is_regression and not point.is_iid]
    if not (points := points[: layout.MAX_PANELS]):
        return
    name = "figure1bc_error_per_function"
    figure, axes = _panel_per_pair(view, name, points)
    for panel, point in zip(axes, points, strict=True):
        band = point.band(point.stack("final_task_score"))
        functions = np.arange(1, len(band.mean) + 1)
        colour = view.look("pretrain", point.pretrain)["color"]
        panel.bar(functions, scales.on_scale(band.mean), color=colour, width=0.75)
        low, high = scales.on_scale(band.low), scales.on_scale(band.high)
        panel.vlines(functions, low, high, color="0.15", linewidth=0.9)
        marks.mark_off_scale(panel, functions, band.mean, "black")
        panel.grid(axis="y")
        panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.set(xlabel="Function, in order", ylabel=METRIC_NAMES["test_mse"])
    layout.drop_inner_labels(axes)
    marks.add_legend(figure, [marks.interval_entry(points, band=False)], points)
    title = "Figures 1b and 1c. Error on each function at the end of the stream"
    caption = f"Each panel has its own scale. Lines are {view.intervals(points)}."
    yield Drawing(name, title, caption + layout.abridged(len(axes)), figure)


def forgetting_maps(view: View) -> Iterator[Drawing]:
    by_condition = dict.fromkeys(p for c in view.selection.conditions for p in c.points)
    ordered = [point for point in by_condition if not point.is_iid and point.has("forgetting")]
    # A map of one row shows no forgetting.
    ordered = [point for point in ordered if len(point.learned) > 1] or ordered
    for metric, points in grouped(ordered, lambda point: point.metric).items():
        points, regression = points[: layout.MAX_PANELS], points[0].is_regression
        name = "forgetting_error" if regression else "forgetting_accuracy"
        maps = [scales.on_scale(mean(point.stack("forgetting"), axis=0)) for point in points]
        colours = scales.colour_map("viridis_r" if regression else "viridis")
        scores = np.concatenate([scores[~np.isnan(scores)] for scores in maps])
        low, high = scales.accuracy_limits(view, scores.min(initial=1), scores.max(initial=0))
        norm = Normalize(max(low, 0), min(high, 1))
        if regression:
            maps = [np.maximum(scores, scales.ERROR_FLOOR) for scores in maps]
            errors = np.maximum(scores, scales.ERROR_FLOOR)
            norm = LogNorm(errors.min(initial=1.0) / 1.1, errors.max(initial=scales.ERROR_FLOOR))
        figure, axes = _panel_per_pair(view, name, points)
        for panel, point, scores in zip(axes, points, maps, strict=True):
            counts, tasks = scores.shape
            extent = (0.5, tasks + 0.5, counts - 0.5, -0.5)
            image = panel.imshow(scores, colours, norm, interpolation="none", extent=extent)
            panel.set_aspect("auto")
            _write_scores(panel, image, point)
            rows = range(counts - 1, -1, -(1 + (counts - 1) // 6))
            panel.set_yticks(rows, [str(point.learned[row]) for row in rows])
            panel.set(xlabel="Task, in order", ylabel=f"{point.counted.capitalize()} learned")
        layout.drop_inner_labels(axes)
        shrink = min(1.0, 2 / layout.grid_shape(axes[0])[0])
        bar = figure.colorbar(image, ax=axes, label=METRIC_NAMES[metric], pad=0.02, shrink=shrink)
        if regression:
            scales.log_ticks(bar.ax.yaxis, (norm.vmax or 1) / (norm.vmin or 1))
        else:
            scales.percent_ticks(bar.ax.yaxis)
        marks.add_legend(figure, [], points)
        caption = "Each task's mean score as the stream goes on. Read a column downwards to see "
        caption += "a task being kept or forgotten. White tasks aren't learned yet."
        if regression:
            caption += f" Errors over {scales.ERROR_CEILING:g} are drawn as that."
        title = f"The {'error' if regression else 'accuracy'} matrix, as a heat map"
        yield Drawing(name, title, caption + layout.abridged(len(axes)), figure)


def _write_scores(panel: Axes, image: AxesImage, point: PointResults) -> None:
    """Write each score into its cell, if the cells are large enough."""
    scores = point.scale * mean(point.stack("forgetting"), axis=0)
    form, characters = (".1g", 6) if point.is_regression else (".0f", 3)
    counts, tasks = scores.shape
    if counts > _MOST_WRITTEN_ROWS or tasks * characters > layout.characters_across(panel):
        return
    panel.set_xticks(range(1, tasks + 1))
    colours = image.to_rgba(np.asarray(image.get_array()))
    for row, task in np.argwhere(~np.isnan(scores)):
        ink = "black" if colours[row, task, :3] @ _LUMINANCE > 0.5 else "white"
        text = f"{scores[row, task]:{form}}"
        options: Look = {"ha": "center", "va": "center", "size": "x-small", "in_layout": False}
        panel.text(task + 1, row, text, color=ink, **options)


def _panel_per_pair(view: View, name: str, points: list[PointResults]) -> tuple[Figure, list[Axes]]:
    """Make a panel for each point. If every pair is there, each pretraining arm starts a row."""
    learners = len({point.online for point in points})
    is_full = learners * len({point.pretrain for point in points}) == len(points)
    fitting = [columns for columns in (4, 3, 2) if learners % columns == 0]
    columns = fitting[0] if is_full and fitting else None
    figure, axes = layout.panel_grid(view, name, len(points), columns)
    for panel, point in zip(axes, points, strict=True):
        layout.set_title(panel, view.point(point), [point])
        scales.whole_ticks(panel.xaxis)
    return figure, axes
