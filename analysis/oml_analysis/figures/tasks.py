"""The score of each task: at the stream's end (Figures 1b and 1c), and along the stream."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oml_analysis.figures import panels
from oml_analysis.figures.render import Drawing
from oml_analysis.figures.styles import Styles
from oml_analysis.scores.bootstrap import across_seeds, mean
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.tables.summary import describe_intervals


def error_per_function(selected: Sequence[PointResults], styles: Styles) -> Iterator[Drawing]:
    points = [p for p in selected if p.is_regression and not p.is_iid and p.has("final_task_score")]
    if not points:
        return
    figure, axes = _panel_per_pair(points)
    for panel, point in zip(axes, points, strict=True):
        band = across_seeds(point.stack("final_task_score"))
        functions = np.arange(1, len(band.mean) + 1)
        colour = styles[point.pretrain]["color"]
        panel.bar(functions, panels.on_scale(band.mean), color=colour, width=0.75)
        low, high = panels.on_scale(band.low), panels.on_scale(band.high)
        panel.vlines(functions, low, high, color="0.15", linewidth=0.9)
        panels.mark_off_scale(panel, functions, band.mean, "black")
        panel.grid(axis="y")
        panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
        panel.yaxis.set_major_formatter("{x:g}")
    _label_edges(axes, "Function, in the order learned", METRIC_NAMES["test_mse"])
    panels.add_legend(figure, [panels.interval_entry(points, band=False)], points)
    yield Drawing(
        "figure1bc_error_per_function",
        "Figures 1b and 1c. Error on each function at the end of the stream",
        f"Each panel has its own scale. Lines are {describe_intervals(points)}.",
        figure,
    )


def forgetting_maps(selected: Sequence[PointResults]) -> Iterator[Drawing]:
    ordered = [point for point in selected if not point.is_iid and point.has("forgetting")]
    for metric, points in grouped(ordered, lambda point: point.metric).items():
        regression = points[0].is_regression
        maps = [panels.on_scale(mean(point.stack("forgetting"), axis=0)) for point in points]
        norm = Normalize(0, 1)
        if regression:
            maps = [np.maximum(scores, panels.ERROR_FLOOR) for scores in maps]
            errors = np.concatenate([scores[~np.isnan(scores)] for scores in maps])
            norm = LogNorm(errors.min(initial=1.0) / 1.1, errors.max(initial=panels.ERROR_FLOOR))
        figure, axes = _panel_per_pair(points)
        for panel, point, scores in zip(axes, points, maps, strict=True):
            counts, tasks = scores.shape
            image = panel.imshow(
                scores,
                cmap=panels.colour_map("viridis_r" if regression else "viridis"),
                norm=norm,
                aspect="auto",
                interpolation="none",
                extent=(0.5, tasks + 0.5, counts - 0.5, -0.5),
            )
            rows = range(counts - 1, -1, -(1 + (counts - 1) // 6))
            panel.set_yticks(rows, [str(point.learned[row]) for row in rows])
        learned = "Functions learned" if regression else "Classes learned"
        _label_edges(axes, "Task, in the order learned", learned)
        shrink = min(1.0, 2 / panels.grid_shape(axes[0])[0])
        bar = figure.colorbar(image, ax=axes, label=METRIC_NAMES[metric], pad=0.02, shrink=shrink)
        if regression:
            panels.plain_log_ticks(bar.ax.yaxis, (norm.vmax or 1) / (norm.vmin or 1))
        else:
            bar.ax.yaxis.set_major_formatter(PercentFormatter(1.0))
        panels.add_legend(figure, [], points)
        caption = "Each task's mean score as the stream goes on. Read a column downwards to see "
        caption += "a task being kept or forgotten. White tasks aren't learned yet."
        if regression:
            caption += f" Errors over {panels.ERROR_CEILING:g} are drawn as that."
        name = "forgetting_error" if regression else "forgetting_accuracy"
        yield Drawing(name, "Forgetting", caption, figure)


def _panel_per_pair(points: Sequence[PointResults]) -> tuple[Figure, list[Axes]]:
    """A panel for each point. If every pair of arms is there, each pretraining arm starts a row."""
    learners = len({point.online for point in points})
    is_full = learners * len({point.pretrain for point in points}) == len(points)
    fitting = [columns for columns in (5, 4, 3, 2) if learners % columns == 0]
    columns = fitting[0] if is_full and fitting else None
    size = (2.2, 1.6) if len(points) > 9 else (2.6, 1.9) if len(points) > 4 else None
    figure, axes = panels.panel_grid(len(points), columns, size)
    for panel, point in zip(axes, points, strict=True):
        panels.set_title(panel, panels.marked(f"{point.pretrain} / {point.online}", [point]))
        panels.whole_ticks(panel.xaxis)
    return figure, axes


def _label_edges(axes: Sequence[Axes], x_label: str, y_label: str) -> None:
    _, columns = panels.grid_shape(axes[0])
    for panel in axes[-columns:]:
        panel.set_xlabel(x_label)
    for panel in axes[::columns]:
        panel.set_ylabel(y_label)
