"""Show a local study's progress: bars on a terminal, lines of text anywhere else."""

import time
from collections.abc import Sequence
from contextlib import nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from oml_runner.core.errors import NO_ROOM_TO_WRITE
from oml_runner.study.planning.work import WorkUnit
from oml_runner.study.storage.status import Status, is_done, read_status
from oml_runner.study.storage.store import Store

_LINE_SECONDS = 30.0
_LOOK_SECONDS = 0.5


class StudyProgress:
    """Follows the status files of the running work units. Pass it as the pool's `watch`."""

    def __init__(self, store: Store, pending: set[str]) -> None:
        self._store = store
        self._pending = set(pending)
        self._total = len(pending)
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), TextColumn("{task.fields[detail]}", markup=False)
        self._bars = Progress(*columns, console=self._console, transient=True, refresh_per_second=2)
        self.showing = self._bars if self._console.is_terminal else nullcontext()
        """The context in which the bars are drawn."""
        self._rows: dict[str, TaskID] = {}
        self._next_line: dict[str, float] = {}
        self._watched: list[WorkUnit] = []
        self._looked = 0.0

    def __call__(self, active: Sequence[WorkUnit]) -> None:
        ended = [unit for unit in self._watched if not any(unit is other for other in active)]
        self._watched = list(active)
        if not ended and time.monotonic() < self._looked + _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        runs = (run for unit in [*ended, *active] for run in unit.runs if run.id in self._pending)
        for run in runs:
            status = read_status(self._store, run.id)
            if is_done(self._store, run.id):
                self._finish(run.id, f"{run.label}: done")
            elif status and status.state == "failed":
                # The pool reports a full disk once, for all the runs.
                if NO_ROOM_TO_WRITE not in (status.cause or ""):
                    self._finish(run.id, f"{run.label}: failed: {status.cause}")
            elif status and status.state == "running":
                self._show(run.id, run.label, status)

    def _finish(self, run_id: str, line: str) -> None:
        self._pending.remove(run_id)
        if run_id in self._rows:
            self._bars.remove_task(self._rows.pop(run_id))
        finished = self._total - len(self._pending)
        self._console.print(f"[{finished}/{self._total}] {line}", soft_wrap=True)

    def _show(self, run_id: str, label: str, status: Status) -> None:
        if self._console.is_terminal:
            if run_id not in self._rows:
                self._rows[run_id] = self._bars.add_task(label, detail="")
            row, detail = self._rows[run_id], status.progress()
            self._bars.update(row, completed=status.step, total=status.steps, detail=detail)
        elif status.seconds_left is not None and self._looked >= self._next_line.get(run_id, 0):
            self._next_line[run_id] = self._looked + _LINE_SECONDS
            self._console.print(f"{label}: {status.progress()}", soft_wrap=True)
