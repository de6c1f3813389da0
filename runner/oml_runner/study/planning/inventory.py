"""Find which runs are done, and which stored files can't be used."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oml_runner.core.errors import DamagedFileError, NewerFormatError
from oml_runner.io.atomic import write_json
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.study.planning.work import PretrainingRun, WorkUnit
from oml_runner.study.storage.curves import finished_history
from oml_runner.study.storage.results import has_result
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.torch_files import check_archive


@dataclass
class Inventory:
    """Adds the ids of finished runs to `done`, and a note for each unusable file to `notes`."""

    store: Store
    done: set[str]
    notes: list[str]

    def look_for(self, unit: WorkUnit, *, with_weights: bool) -> None:
        """Inspect its runs. Once all evaluations are done, only `with_weights` needs weights."""
        store, parent = self.store, unit.pretraining.id
        for run in unit.evaluations:
            finished = partial(has_result, store, run.id)
            self._inspect(run.id, finished, store.evaluation_checkpoint(run.id))
        is_needed = with_weights or any(run.id not in self.done for run in unit.evaluations)
        if is_needed or store.weights(parent).exists():
            finished = partial(self._has_weights, unit, is_needed=is_needed)
            self._inspect(parent, finished, store.pretraining_checkpoint(parent))
        else:
            self.done.add(parent)

    def _inspect(self, run_id: str, finished: Callable[[], bool], checkpoint: Path) -> None:
        try:
            if finished():
                self.done.add(run_id)
                return
        except DamagedFileError as error:
            self.notes.append(f"{error} It counts as new.")
        except NewerFormatError as error:
            self.done.add(run_id)
            self.notes.append(f"{error} It is left as it is.")
            return
        try:
            with suppress(FileNotFoundError):
                check_archive(checkpoint)
        except DamagedFileError as error:
            self.notes.append(f"{error} Its run starts again from the beginning.")
        except NewerFormatError as error:
            self.notes.append(f"{error} It is left as it is, so its run can't go on.")

    def _has_weights(self, unit: WorkUnit, *, is_needed: bool) -> bool:
        weights = self.store.weights(unit.pretraining.id)
        with suppress(FileNotFoundError):
            # Reading all of a big study's weights takes minutes. Results made since vouch for them.
            made = (self.store.result(run.id).stat().st_mtime_ns for run in unit.evaluations)
            changed = weights.stat().st_mtime_ns
            is_vouched_for = not is_needed and all(time > changed for time in made)
            if not (is_vouched_for and self.store.has_weights(unit.pretraining.id)):
                check_archive(weights)
            return True
        return False

    def repair_records(self, run: PretrainingRun) -> None:
        """Write a finished pretraining's config and curves again if they are damaged."""
        store = self.store
        try:
            with suppress(FileNotFoundError):
                read_checked_json(store.pretraining_config(run.id))
        except DamagedFileError as error:
            write_json(store.pretraining_config(run.id), run.config)
            self.notes.append(f"{error} It is written again.")
        try:
            store.read_history(run.id)
        except DamagedFileError as error:
            if history := finished_history(store, run.id):
                write_checked_json(store.history(run.id), history)
                self.notes.append(f"{error} It is restored from the weights.")
            else:
                store.history(run.id).replace(store.history(run.id).with_suffix(".damaged"))
                self.notes.append(f"{error} It is set aside, and its training curve is lost.")
