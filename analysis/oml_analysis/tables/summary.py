"""summary.csv: one row for each grid point, metric and count."""

from collections.abc import Iterator, Sequence

from oml_analysis.reading.study import as_text
from oml_analysis.scores.points import PointResults
from oml_analysis.scores.selection import Selection
from oml_analysis.tables.formats import Cell

_SCORE_COLUMNS = ("metric", "learned", "mean", "ci_low", "ci_high", "seeds", "streams", "diverged")


def summary(selection: Selection, axes: Sequence[str]) -> tuple[list[str], list[list[Cell]]]:
    columns = ["pretrain", "online", *axes, "selected", *_SCORE_COLUMNS]
    columns += ["ci_over", "tuned_on", "provisional"]
    selected = set(selection.selected)
    rows: list[list[Cell]] = []
    for point in selection.points:
        values = [point.axes.get(axis) for axis in axes]
        settings = [as_text(v) if isinstance(v, list | dict) else v for v in values]
        before = [point.pretrain, point.online, *settings, point in selected]
        after: list[Cell] = [point.interval_unit, point.tuned_on, selection.is_provisional(point)]
        rows += [[*before, *scores, *after] for scores in _scores(point)]
    return columns, rows


def _scores(point: PointResults) -> Iterator[list[Cell]]:
    seeds, streams, diverged = len(point.runs), point.streams, point.diverged.tolist()
    for metric, band in point.curves.items():
        for index, learned in enumerate(point.learned.tolist()):
            yield [metric, learned, *band.at(index), seeds, streams, diverged[index]]
