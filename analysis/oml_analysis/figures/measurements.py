"""What a spec asks to have measured: its metrics, and the score along the stream."""

from collections.abc import Iterator

from matplotlib.ticker import EngFormatter

from oml_analysis.figures import layout, marks, scales
from oml_analysis.figures.render import Drawing
from oml_analysis.scores.continual import anytime_curve
from oml_analysis.scores.points import METRIC_NAMES, grouped
from oml_analysis.styling.view import View

_MOST_MARKERS = 12


def metric_curves(view: View) -> Iterator[Drawing]:
    """Draw each of `evaluation.metrics` against the count learned."""
    points = [point for point in view.selected if point.measured]
    arranged = layout.Arrangement(view, view.selection.by_condition(points))
    contents = [
        (heading, having, name)
        for heading, of_panel in arranged.panels
        for name in dict.fromkeys(name for point in points for name in point.measured)
        if (having := [point for point in of_panel if name in point.measured])
    ][: layout.MAX_PANELS]
    if not contents:
        return
    figure, axes = layout.panel_grid(view, "metrics", len(contents))
    for panel, (heading, having, name) in zip(axes, contents, strict=True):
        for point in having:
            band, look = point.measured[name], arranged.look(point)
            panel.plot(point.learned, band.mean, **look)
            panel.fill_between(
                point.learned, band.low, band.high, color=look["color"], **marks.BAND
            )
        layout.set_title(panel, heading)
        panel.set_ylabel(name)
        panel.grid(axis="y")
        scales.count_axis(panel, having)
    layout.drop_inner_labels(axes)
    marks.add_legend(figure, [*marks.arm_entries(arranged), marks.interval_entry(points)], points)
    caption = f"On the test samples of all tasks so far. Bands are {view.intervals(points)}. "
    caption += f"A count at which a stream diverged has no value.{layout.abridged(len(axes))}"
    yield Drawing("metrics", "Further metrics", caption, figure)


def anytime_curves(view: View) -> Iterator[Drawing]:
    """Draw the scores that `evaluation.score_every` asks for."""
    followed = [point for point in view.selected if point.has("anytime_score")]
    for metric, points in grouped(followed, lambda point: point.metric).items():
        name = "anytime_error" if points[0].is_regression else "anytime_accuracy"
        arranged = layout.Arrangement(view, view.selection.by_condition(points))
        figure, axes = layout.panel_grid(view, name, len(arranged.panels))
        for panel, (heading, of_panel) in zip(axes, arranged.panels, strict=True):
            for point in of_panel:
                samples, band = anytime_curve(point)
                look = arranged.look(point) | {"markevery": -(-len(samples) // _MOST_MARKERS)}
                marks.draw_band(panel, samples, band, look, errors=point.is_regression)
            layout.set_title(panel, heading)
            panel.set(xlabel="Samples shown", ylabel=METRIC_NAMES[metric])
            scales.whole_ticks(panel.xaxis)
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        scaling = scales.score_axes(view, axes, [of_panel for _, of_panel in arranged.panels])
        entries = [*marks.arm_entries(arranged), marks.interval_entry(points)]
        marks.add_legend(figure, entries, points)
        caption = "On the test samples of the tasks that have begun. "
        caption += f"Bands are {view.intervals(points)}.{scaling}{layout.abridged(len(axes))}"
        yield Drawing(name, "Scores along the stream", caption, figure)
