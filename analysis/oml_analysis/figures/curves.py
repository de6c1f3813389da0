"""Scores against the classes or functions learned: Figures 1a and 2, and the IID panels."""

from collections.abc import Iterator, Sequence

from oml_analysis.figures import finals, layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.view import View
from oml_analysis.tables.cells import describe_intervals

_MOST_PANELS_WITH_TRAIN = 3


def online_curves(view: View, metric: str | None = None) -> Iterator[Drawing]:
    ordered = [point for point in view.selected if not point.is_iid]
    for regression, points in grouped(ordered, lambda point: point.is_regression).items():
        name, title = (
            ("figure1a_error", "Figure 1a. Error against functions learned")
            if regression
            else ("figure2_accuracy", "Figure 2. Accuracy against classes learned")
        )
        yield from _curves(view, name, title, points, metric)


def iid_curves(view: View, metric: str | None = None) -> Iterator[Drawing]:
    shuffled = [point for point in view.selected if point.is_iid]
    for regression, points in grouped(shuffled, lambda point: point.is_regression).items():
        score = "Error" if regression else "Accuracy"
        title = f"{score} on shuffled streams"
        yield from _curves(view, f"iid_{score.lower()}", title, points, metric)


def _curves(
    view: View, name: str, title: str, points: Sequence[PointResults], only: str | None
) -> Iterator[Drawing]:
    # A learner that was scored at one count has no curve. The final scores show it.
    curved = {point.online for point in points if len(point.learned) > 1}
    if curved and len(view.selected) in finals.ROWS:
        lone = dict.fromkeys(view.arms(p)[1].shown for p in points if p.online not in curved)
        points = [point for point in points if point.online in curved]
    else:
        lone = {}
    arranged = layout.arrange(view, view.selection.by_condition(points))
    metrics = [m for m in METRIC_NAMES if only in (m, None) and all(m in p.curves for p in points)]
    if len(arranged.panels) > _MOST_PANELS_WITH_TRAIN:
        metrics = metrics[-1:]
    contents = [(*panel, metric) for panel in arranged.panels for metric in metrics]
    if not contents:
        return
    figure, axes = layout.panel_grid(view, name, len(contents), 2 if len(metrics) > 1 else None)
    for panel, (heading, of_panel, metric) in zip(axes, contents, strict=True):
        for point in of_panel:
            marks.draw_band(
                panel,
                point.learned,
                point.curves[metric],
                arranged.look(point),
                errors=point.is_regression,
            )
        layout.set_title(panel, heading)
        panel.set_ylabel(METRIC_NAMES[metric])
        scales.count_axis(panel, of_panel)
    scales.score_axes(axes, [of_panel for _, of_panel, _ in contents])
    marks.add_legend(figure, [*marks.arm_entries(arranged), marks.interval_entry(points)], points)
    caption = f"Bands are {describe_intervals(view, points)}.{layout.abridged(len(contents))}"
    if lone:
        caption += f" Scored at one count, and so left to the final scores: {', '.join(lone)}."
    yield Drawing(name, title, caption, figure)
