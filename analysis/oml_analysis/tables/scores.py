"""Each pair of arms' final score, and the settings that gave it."""

from collections.abc import Iterator, Sequence

from oml_analysis.reading.study import settings_text
from oml_analysis.scores.comparisons import leaders
from oml_analysis.scores.points import METRIC_NAMES, UNTUNED, PointResults
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import ReportTable, Row


def final_scores(view: View) -> ReportTable:
    metrics = [metric for metric in METRIC_NAMES if any(metric in p.curves for p in view.selected)]

    def rows(points: Sequence[PointResults]) -> Iterator[Row]:
        bold = leaders(points)
        for point in points:
            yield [
                *(*cells.arms(view, point), int(point.learned[-1])),
                *(cells.score(point, metric, bold=bold) for metric in metrics),
                *(len(point.runs), point.streams, int(point.diverged[-1]), cells.tuned_on([point])),
            ]

    headings = [METRIC_NAMES[metric] + " (%)" * (metric != "test_mse") for metric in metrics]
    return ReportTable(
        "scores",
        "Final scores",
        "Each pair's selected grid point at its last count, with "
        f"{cells.describe_intervals(view, view.selected)}. {cells.BOLD}. "
        "Rivals share their count, and learners that shuffle the stream rival only each other.",
        [*cells.ARMS, "Learned", *headings, "Seeds", "Streams", "Diverged", "Tuned on"],
        cells.by_condition(view, rows),
    )


def chosen_settings(view: View) -> ReportTable:
    tuned = [point for point in view.selected if point.tuned_on != UNTUNED]
    searched = list(dict.fromkeys(name for point in tuned for name in point.candidates))

    def chosen(point: PointResults, name: str) -> str | None:
        if name not in point.candidates:
            return None
        return ", ".join(f"{value:g}" for value in sorted(set(point.chosen(name)[:, -1])))

    def row(point: PointResults) -> Row:
        return [
            *(*cells.arms(view, point), settings_text(point.axes)),
            *(chosen(point, name) for name in searched),
            *(cells.scale(point.metric) * point.tuning_score, cells.tuned_on([point])),
        ]

    return ReportTable(
        "chosen_settings",
        "Chosen settings",
        "What tuning chose at the last count. Each seed chooses its own rate. "
        "The tuning score is an accuracy (%), or in regression a mean squared error.",
        [*cells.ARMS, "Grid point", *searched, "Tuning score", "Tuned on"],
        cells.by_point(view, {point: [row(point)] for point in tuned}),
    )
