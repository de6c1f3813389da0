"""The scores of every grid point, each pair of arms' final score, and the settings that gave it."""

from collections.abc import Iterator, Sequence

from oml_analysis.reading.study import as_text, settings_text
from oml_analysis.scores.comparisons import leaders
from oml_analysis.scores.points import METRIC_NAMES, UNTUNED, PointResults
from oml_analysis.scores.selection import Selection
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import Cell, Numeral, ReportTable, Row

_SUMMARY = ["selected", "metric", "learned", "mean", "ci_low", "ci_high", "seeds", "streams"]
_SUMMARY += ["diverged", "ci_over", "tuned_on", "provisional", "scenario"]


def summary(selection: Selection, axes: Sequence[str]) -> tuple[list[str], list[list[Cell]]]:
    rows: list[list[Cell]] = []
    for point in selection.points:
        values = map(point.axes.get, axes)
        texts = [as_text(value) if isinstance(value, list | dict) else value for value in values]
        before = [point.pretrain, point.online, *texts, point in selection.rivals]
        sizes, diverged = (len(point.runs), point.streams), point.diverged.tolist()
        after = point.interval_unit, point.tuned_on, point in selection.provisional, point.scenario
        rows += [
            [*before, metric, learned, *band.at(index), *sizes, diverged[index], *after]
            for metric, band in (point.curves | point.measured).items()
            for index, learned in enumerate(point.learned.tolist())
        ]
    return ["pretrain", "online", *axes, *_SUMMARY], rows


def final_scores(view: View) -> ReportTable:
    metrics = [metric for metric in METRIC_NAMES if any(metric in p.curves for p in view.selected)]
    measured = list(dict.fromkeys(name for point in view.selected for name in point.measured))

    def rows(points: Sequence[PointResults]) -> Iterator[Row]:
        bold = leaders(points)
        for point in points:
            scores = [cells.score(point, metric, bold=bold) for metric in metrics]
            scores += [band and band.at(-1) for band in map(point.measured.get, measured)]
            sizes = len(point.runs), point.streams, int(point.diverged[-1])
            learned, tuned_on = int(point.learned[-1]), cells.tuned_on([point])
            yield [*cells.arms(view, point), learned, *scores, *sizes, tuned_on]

    headings = [METRIC_NAMES[metric] + " (%)" * (metric != "test_mse") for metric in metrics]
    headings += measured
    columns = [*cells.ARMS, "Learned", *headings, "Seeds", "Streams", "Diverged", "Tuned on"]
    caption = "Each pair's selected grid point at its last count, with "
    caption += f"{view.intervals(view.selected)}. {cells.BOLD}. Rivals share their count, "
    caption += "and learners that shuffle the stream rival only each other."
    return ReportTable("scores", "Final scores", caption, columns, cells.by_condition(view, rows))


def every_run(view: View) -> ReportTable:
    """List each finished run of the shown arms, selected or not. Only the page has this table."""
    rows: list[Row] = []
    for point in view.selection.points:
        scores, learned = point.test_scores(point.learned[-1]), int(point.learned[-1])
        before: Row = [
            *cells.arms(view, point),
            settings_text(point.axes),
            point in view.selection.rivals,
        ]
        for entry in (run.entry for run in point.runs):
            score = point.scale * scores[entry["seed"]]
            rows.append([*before, entry["seed"], learned, score, entry["id"]])
    columns = [*cells.ARMS, "Grid point", "Selected", "Seed", "Learned", "Test score", "Id"]
    caption = f"{cells.SCORES} at the last count, as means over each run's streams."
    table = ReportTable("runs", "Runs", caption, columns, [("", rows)])
    idle = ["Pretraining"] * (not view.names_pretraining)
    return table.hiding(idle + ["Grid point", "Selected"] * (not view.study.axes))


def chosen_settings(view: View) -> ReportTable:
    tuned = [point for point in view.selected if point.tuned_on != UNTUNED]
    searched = list(dict.fromkeys(name for point in tuned for name in point.candidates))

    def chosen(point: PointResults, name: str) -> str | None:
        if name not in point.candidates:
            return None
        values = sorted(set(point.chosen(name)[:, -1]))
        return Numeral(", ".join(f"{value:g}" for value in values), values[0])

    def row(point: PointResults) -> Row:
        values, score = (chosen(point, name) for name in searched), point.scale * point.tuning_score
        return [settings_text(point.axes), *values, score, cells.tuned_on([point])]

    caption = "What tuning chose at the last count. Each seed chooses its own rate. "
    caption += "The tuning score is an accuracy (%), or in regression a mean squared error."
    columns = [*cells.ARMS, "Grid point", *searched, "Tuning score", "Tuned on"]
    blocks = cells.by_point(view, {point: [row(point)] for point in tuned})
    return ReportTable("chosen_settings", "Chosen settings", caption, columns, blocks)
