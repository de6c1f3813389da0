"""Scores against the count learned: Figures 1a and 2, and the IID panels."""

from collections.abc import Iterator, Sequence

from oml_analysis.figures import finals, layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.view import View

_MOST_PANELS_WITH_TRAIN = 3


def score_curves(view: View, metric: str | None = None, *, iid: bool = False) -> Iterator[Drawing]:
    """Draw the learners that follow their stream, or with `iid` those that shuffle it."""
    shown = [point for point in view.selected if point.is_iid == iid]
    for regression, points in grouped(shown, lambda point: point.is_regression).items():
        number, score = ("1a", "Error") if regression else ("2", "Accuracy")
        counted = " or ".join(sorted({point.counted for point in points}))
        name, title = f"figure{number}", f"Figure {number}. {score} against {counted} learned"
        if iid:
            name, title = "iid", f"{score} on shuffled streams"
        yield from _curves(view, f"{name}_{score.lower()}", title, points, metric)


def _curves(
    view: View, name: str, title: str, points: Sequence[PointResults], only: str | None
) -> Iterator[Drawing]:
    # A learner that was scored at one count has no curve. The final scores show it.
    curved = {point.online for point in points if len(point.learned) > 1}
    lone = {}
    if curved and len(view.selected) in finals.ROWS:
        lone = dict.fromkeys(view.arms(p)[1].shown for p in points if p.online not in curved)
        points = [point for point in points if point.online in curved]
    arranged = layout.Arrangement(view, view.selection.by_condition(points))
    metrics = [m for m in METRIC_NAMES if only in (m, None) and all(m in p.curves for p in points)]
    if len(arranged.panels) > _MOST_PANELS_WITH_TRAIN:
        metrics = metrics[-1:]
    contents = [(*panel, metric) for panel in arranged.panels for metric in metrics]
    if not contents:
        return
    figure, axes = layout.panel_grid(view, name, len(contents), 2 if len(metrics) > 1 else None)
    for panel, (heading, of_panel, metric) in zip(axes, contents, strict=True):
        for point in of_panel:
            marks.draw_curve(panel, point, metric, arranged.look(point))
        layout.set_title(panel, heading)
        panel.set_ylabel(METRIC_NAMES[metric])
        scales.count_axis(panel, of_panel)
    scaling = scales.score_axes(view, axes, [of_panel for _, of_panel, _ in contents])
    for panel, (_, of_panel, _) in zip(axes, contents, strict=True):
        # Chance comes last, since it would stretch the axis where all scores are far above it.
        if (chance := of_panel[0].chance) and panel.get_ylim()[0] < chance < panel.get_ylim()[1]:
            panel.axhline(chance, **marks.CHANCE)
    marks.add_legend(figure, [*marks.arm_entries(arranged), marks.interval_entry(points)], points)
    caption = f"Bands are {view.intervals(points)}.{scaling}{layout.abridged(len(contents))}"
    if lone:
        caption += f" Scored at one count, and so left to the final scores: {', '.join(lone)}."
    yield Drawing(name, title, caption, figure)
