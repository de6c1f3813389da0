"""Scores against the classes or functions learned: Figures 1a and 2, and the IID panels."""

from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oml_analysis.figures import panels
from oml_analysis.figures.render import Drawing
from oml_analysis.figures.styles import Styles
from oml_analysis.scores import published
from oml_analysis.scores.points import METRIC_NAMES, PointResults
from oml_analysis.tables.summary import describe_intervals

_SOURCE_MARKERS = dict(zip(published.PUBLICATIONS, "*Dsp", strict=True))


def online_curves(selected: Sequence[PointResults], styles: Styles) -> Iterator[Drawing]:
    ordered = [point for point in selected if not point.is_iid]
    if points := [point for point in ordered if point.is_regression]:
        title = "Figure 1a. Error against functions learned"
        yield Drawing("figure1a_error", title, *_curves(points, styles))
    if points := [point for point in ordered if not point.is_regression]:
        title = "Figure 2. Accuracy against classes learned"
        yield Drawing("figure2_accuracy", title, *_curves(points, styles))


def iid_curves(selected: Sequence[PointResults], styles: Styles) -> Iterator[Drawing]:
    shuffled = [point for point in selected if point.is_iid]
    if points := [point for point in shuffled if point.is_regression]:
        yield Drawing("iid_error", "Error on shuffled streams", *_curves(points, styles))
    if points := [point for point in shuffled if not point.is_regression]:
        yield Drawing("iid_accuracy", "Accuracy on shuffled streams", *_curves(points, styles))


def _curves(points: Sequence[PointResults], styles: Styles) -> tuple[str, Figure]:
    regression = points[0].is_regression
    metrics = [metric for metric in METRIC_NAMES if all(metric in p.curves for p in points)]
    arms = panels.by_online_arm(points)
    contents = [(title, of_arm, metric) for title, of_arm in arms.items() for metric in metrics]
    columns = None if regression else 2 if len(arms) <= 3 else 4
    figure, axes = panels.panel_grid(len(contents), columns)
    cited: dict[published.Publication, None] = {}
    entries = {}
    for panel, (title, of_arm, metric) in zip(axes, contents, strict=True):
        for point in of_arm:
            panels.draw_band(panel, point.learned, point.curves[metric], styles[point.pretrain])
        for source, entry in _draw_published(panel, of_arm, metric, styles):
            cited[source] = None
            entries[entry[0]] = entry
        panels.set_title(panel, title)
        panel.set_xlabel("Functions learned" if regression else "Classes learned")
        panel.set_ylabel(METRIC_NAMES[metric])
        panels.whole_ticks(panel.xaxis)
        panel.set_xlim(0, 1.04 * max(point.learned[-1] for point in of_arm))
    panels.score_axes(axes, regression=regression)
    theirs = [entries[label] for label in sorted(entries)]
    ours = [*panels.arm_entries(points, styles), panels.interval_entry(points)]
    panels.add_legend(figure, [*ours, *theirs], points)
    caption = f"A panel for each online arm. Bands are {describe_intervals(points)}."
    if cited:
        caption += (
            " Hollow markers are published figures under the same protocol, though networks and "
            f"training budgets may differ: {'; '.join(source.citation for source in cited)}."
        )
    return caption, figure


def _draw_published(
    panel: Axes, points: Sequence[PointResults], metric: str, styles: Styles
) -> Iterator[tuple[published.Publication, panels.LegendEntry]]:
    drawn = set()
    # Of several arms of one method, the one named after it lends its colour.
    for point in sorted(points, key=lambda point: point.pretrain != point.method):
        for series in published.matching_series(point, metric):
            label = f"{published.METHOD_NAMES[series.method]}, {series.source.name}"
            if label in drawn:
                continue
            drawn.add(label)
            marker = _SOURCE_MARKERS[series.source]
            [line] = panel.plot(
                list(series.scores),
                list(series.scores.values()),
                color=styles[point.pretrain]["color"] if series.method == point.method else "black",
                linestyle="",
                marker=marker,
                markersize=8 if marker == "*" else 4.5,
                markerfacecolor="none",
                markeredgewidth=0.8,
            )
            yield series.source, (label + " (read off a plot)" * series.read_off_plot, line)
