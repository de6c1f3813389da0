"""What a row of the page opens: the settings of its runs, and the command that repeats them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from more_itertools import unique_everseen

from oml_analysis.reading.study import (
    FinishedRun,
    UnfinishedRun,
    flattened,
    run_name,
    settings_text,
)
from oml_analysis.report.repeating import Repeat
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.names import Labelled, marked
from oml_analysis.styling.view import View
from oml_analysis.tables.formats import Row
from oml_runner.io.toml_file import as_toml

_NO_SPEC = "This study stored no spec, so there is no command. Running its spec again stores it."
_NO_RESULT = "A run stores its settings with its result, and this one has none."


class Detail(NamedTuple):
    title: str
    ids: str
    settings: int
    writing: int
    """The place in `texts` of the command's first part. The same goes for `settings`."""
    running: str
    note: str


class RunDetails:
    """Collects the rows' details. Many rows share a long text, which the page holds only once."""

    def __init__(self, view: View, repeats: Mapping[str, Repeat]) -> None:
        self._view, self._repeats = view, repeats
        self._by_id = {run.entry["id"]: run for run in view.study.outcomes}
        self._details: dict[Detail, int] = {}
        self._texts: dict[str, int] = {}
        self._of_point: dict[PointResults, int] = {}

    def of_row(self, row: Row, columns: Sequence[str]) -> list[int]:
        """Return the numbers of the details of the row's run, or else of its points."""
        if "Id" in columns and (run := self._by_id.get(str(row[columns.index("Id")]))):
            return [self._add(run_name(run.entry), [run])]
        points = (p for cell in row if isinstance(cell, Labelled) for p in cell.points)
        return list(map(self._add_point, unique_everseen(points)))

    def data(self) -> dict[str, Any]:
        return {"details": [d._asdict() for d in self._details], "texts": list(self._texts)}

    def _add_point(self, point: PointResults) -> int:
        if point not in self._of_point:
            name = marked(self._view.point(point), [point]).shown
            title = ", ".join(filter(None, [name, settings_text(point.axes)]))
            self._of_point[point] = self._add(title, point.runs)
        return self._of_point[point]

    def _add(self, title: str, runs: Sequence[FinishedRun | UnfinishedRun]) -> int:
        first, entries = runs[0], [run.entry for run in runs]
        settings = "\n".join(_lines(first.config)) if isinstance(first, FinishedRun) else _NO_RESULT
        ids = ", ".join(f"{entry['id']} (seed {entry['seed']})" for entry in entries)
        writing, running, note = "", "", _NO_SPEC
        # Seeds may come from several studies, of which only some stored their spec.
        if repeat := next(filter(None, (self._repeats.get(e["id"]) for e in entries)), None):
            writing, note = repeat.writing(), repeat.note
            running = repeat.running([entry["seed"] for entry in entries])
        detail = Detail(title, ids, self._text(settings), self._text(writing), running, note)
        return self._details.setdefault(detail, len(self._details))

    def _text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))


def _lines(config: Mapping[str, Any]) -> Iterator[str]:
    for name, table in config.items():
        if isinstance(table, dict):
            yield f"[{name}]"
            yield from (f"{key} = {as_toml(value)}" for key, value in flattened(table))
