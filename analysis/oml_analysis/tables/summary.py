"""summary.csv: one row for each grid point, metric and count."""

from collections.abc import Sequence

from oml_analysis.reading.study import as_text
from oml_analysis.scores.selection import Selection
from oml_analysis.tables.formats import Cell

_COLUMNS = ["selected", "metric", "learned", "mean", "ci_low", "ci_high", "seeds", "streams"]
_COLUMNS += ["diverged", "ci_over", "tuned_on", "provisional", "scenario"]


def summary(selection: Selection, axes: Sequence[str]) -> tuple[list[str], list[list[Cell]]]:
    rows: list[list[Cell]] = []
    for point in selection.points:
        values = map(point.axes.get, axes)
        cells = [as_text(value) if isinstance(value, list | dict) else value for value in values]
        before = [point.pretrain, point.online, *cells, point in selection.rivals]
        sizes, diverged = (len(point.runs), point.streams), point.diverged.tolist()
        after = point.interval_unit, point.tuned_on, selection.is_provisional(point), point.scenario
        rows += [
            [*before, metric, learned, *band.at(index), *sizes, diverged[index], *after]
            for metric, band in point.curves.items()
            for index, learned in enumerate(point.learned.tolist())
        ]
    return ["pretrain", "online", *axes, *_COLUMNS], rows
