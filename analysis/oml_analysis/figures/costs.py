"""The final score against what it costs: the learner's memory, and its compute."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View

_COSTS = {"state_bytes": ("Memory", "B"), "online_samples": ("Samples stepped on", "")}
_CAPTION = (
    "Memory is all that a learner keeps at the end of one stream, with its weights and any buffer. "
    "The samples include those that are replayed. Neither counts the frozen layers or any tuning."
)


def against_costs(view: View) -> Iterator[Drawing]:
    """Draw a pair of panels for each pretraining arm and condition that has several learners."""
    known = [point for point in view.selected if all(map(point.cost, _COSTS))]
    for metric, alike in grouped(known, lambda point: point.metric).items():
        groups = [
            (condition, points)
            for condition in view.selection.by_condition(alike)
            for points in grouped(condition.points, lambda p: (p.pretrain, p.learned[-1])).values()
            if len(points) > 1
        ][: layout.MAX_PANELS // len(_COSTS)]
        if not groups:
            continue
        name = "cost_error" if alike[0].is_regression else "cost_accuracy"
        contents = [(*group, cost) for group in groups for cost in _COSTS]
        figure, axes = layout.panel_grid(view, name, len(contents), len(_COSTS))
        for panel, (condition, points, cost) in zip(axes, contents, strict=True):
            _draw_panel(view, panel, points, cost)
            arm = view.arms(points[0])[0].shown if view.names_pretraining else ""
            title = ", ".join(filter(None, [arm, view.settings(condition.settings).shown]))
            layout.set_title(panel, title)
            panel.set_ylabel(METRIC_NAMES[metric])
        scaling = scales.score_axes(view, axes, [points for _, points, _ in contents])
        shown = [point for _, points in groups for point in points]
        entries = [
            _look(view, own[0]) | {"label": marked(view.arms(own[0])[1], own).shown}
            for own in grouped(shown, lambda point: point.online).values()
        ]
        marks.add_legend(figure, [*entries, marks.interval_entry(shown, band=False)], shown)
        caption = f"{_CAPTION} Whiskers are {view.intervals(shown)}.{scaling}"
        title = "Final score against memory and compute"
        yield Drawing(name, title, caption + layout.abridged(len(axes)), figure)


def _look(view: View, point: PointResults) -> Look:
    return view.look("online", point.online) | {"linestyle": "", "markersize": 5}


def _draw_panel(view: View, panel: Axes, points: list[PointResults], cost: str) -> None:
    amounts = [point.cost(cost) or 0 for point in points]
    for point, amount in zip(points, amounts, strict=True):
        last = point.curves[point.metric].last()
        marks.draw_band(panel, [amount], last, _look(view, point), errors=point.is_regression)
    label, unit = _COSTS[cost]
    low, high = min(amounts) / 2, max(amounts) * 2
    panel.set(xlabel=label, xscale="log", xlim=(low, high))
    scales.log_ticks(panel.xaxis, high / low)
    panel.xaxis.set_major_formatter(EngFormatter(unit, sep=" " if unit else ""))
