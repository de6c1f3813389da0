"""A study's curves beside published scores, with a panel for each method."""

from collections.abc import Iterator

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.scores.published import (
    PUBLICATIONS,
    Publication,
    Series,
    citations,
    matching_series,
)
from oml_analysis.styling.lines import Look
from oml_analysis.styling.names import PROPER_NAMES
from oml_analysis.styling.view import View

_MARKERS = dict(zip(PUBLICATIONS, "*Dsp^", strict=True))


def beside_published(view: View, metric: str | None = None) -> Iterator[Drawing]:
    """Draw a figure for each metric that has matches. `metric` is by default the test's."""
    matches = [(p, s) for p in view.selected for s in matching_series(p, metric or p.metric)]
    for shown, of_metric in grouped(matches, lambda match: match[1].metric).items():
        yield _figure(view, shown, of_metric)


def _figure(view: View, metric: str, matches: list[tuple[PointResults, Series]]) -> Drawing:
    name = "published_error" if metric == "test_mse" else "published_accuracy"
    methods = grouped(matches, lambda match: (match[1].method, view.condition(match[0])))
    figure, axes = layout.panel_grid(view, name, len(methods))
    contents = []
    for panel, ((method, condition), of_method) in zip(axes, methods.items(), strict=True):
        points = _namesakes(method, list(dict.fromkeys(point for point, _ in of_method)))
        for point in points:
            marks.draw_curve(panel, point, metric, view.look("online", point.online))
        for series in {s.source: s for point, s in of_method if point in points}.values():
            panel.plot(list(series.scores), list(series.scores.values()), **_look(series.source))
        arm, title = view.arms(points[0])[0], PROPER_NAMES["pretrain"][method]
        title = title if arm == method else f"{title} ({arm.shown})"
        layout.set_title(panel, ", ".join(filter(None, [title, condition.shown])), points)
        panel.set_ylabel(METRIC_NAMES[metric])
        scales.count_axis(panel, points)
        contents.append(points)
    scaling = scales.score_axes(view, axes, contents)
    points = [point for of_panel in contents for point in of_panel]
    sources = {series.source: series.read_off_plot for point, series in matches if point in points}
    arms = dict.fromkeys(view.arms(point)[1] for point in points)
    entries = [view.look("online", arm) | {"label": f"This study, {arm.shown}"} for arm in arms]
    for source, is_read_off in sources.items():
        entries.append(_look(source) | {"label": source.name + " (read off a plot)" * is_read_off})
    marks.add_legend(figure, [*entries, marks.interval_entry(points)], points)
    caption = (
        "Hollow markers are published figures under the same protocol, though networks and "
        f"training budgets may differ: {citations(sources)}. "
        f"Bands are {view.intervals(points)}.{scaling}"
    )
    return Drawing(name, "Beside published figures", caption, figure)


def _namesakes(method: str, points: list[PointResults]) -> list[PointResults]:
    """Keep one of a method's arms: the one named after it, or else the first."""
    arms = [point.pretrain for point in points]
    arm = method if method in arms else arms[0]
    of_arm = grouped((p for p in points if p.pretrain == arm), lambda point: point.online)
    return [of_learner[0] for of_learner in of_arm.values()]


def _look(source: Publication) -> Look:
    marker = _MARKERS[source]
    size = 7 if marker == "*" else 4
    return {"color": "0.2", "lw": 0.5, "marker": marker, "ms": size, "mfc": "white", "mew": 0.7}
