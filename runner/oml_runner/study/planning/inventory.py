"""Find which runs are done, and which stored files can't be used."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oml_runner.io.atomic import write_json
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.study.planning.work import PretrainingRun, WorkUnit
from oml_runner.study.storage.results import check_result
from oml_runner.study.storage.status import examine
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.torch_files import check_archive


@dataclass
class Inventory:
    """It adds finished runs' ids to `done`, and a note on each unusable file to `notes`."""

    store: Store
    done: set[str]
    notes: list[str]

    def look_for(self, unit: WorkUnit, *, with_weights: bool) -> None:
        """Inspect the unit's runs. Once it is all evaluated, only `with_weights` needs weights."""
        store, parent = self.store, unit.pretraining.id
        for run in unit.evaluations:
            self._inspect(run.id, store.result(run.id), store.evaluation_checkpoint(run.id))
        is_needed = with_weights or any(run.id not in self.done for run in unit.evaluations)
        if is_needed or (store.weights(parent).exists() and not self._is_vouched_for(unit)):
            self._inspect(parent, store.weights(parent), store.pretraining_checkpoint(parent))
        else:
            self.done.add(parent)

    def _inspect(self, run_id: str, file: Path, checkpoint: Path) -> None:
        is_done, error = examine(check_result if file.suffix == ".nc" else check_archive, file)
        if error:
            self.notes.append(f"{error} It {'is left as it is' if is_done else 'counts as new'}.")
        if is_done:
            self.done.add(run_id)
            return
        is_kept, error = examine(check_archive, checkpoint)
        if error and is_kept:
            self.notes.append(f"{error} It is left as it is, so its run can't go on.")
        elif error:
            self.notes.append(f"{error} Its run starts again from the beginning.")

    def _is_vouched_for(self, unit: WorkUnit) -> bool:
        """Return whether all results are newer than the weights, which are slow to read whole."""
        with suppress(FileNotFoundError):
            changed = self.store.weights(unit.pretraining.id).stat().st_mtime_ns
            made = (self.store.result(run.id).stat().st_mtime_ns for run in unit.evaluations)
            return all(t > changed for t in made) and self.store.has_weights(unit.pretraining.id)
        return False

    def repair_records(self, run: PretrainingRun) -> None:
        """Write a finished pretraining's config and curves again if they are damaged."""
        store = self.store
        if error := examine(read_checked_json, config := store.pretraining_config(run.id))[1]:
            write_json(config, run.config)
            self.notes.append(f"{error} It is written again.")
        if error := examine(store.read_history, run.id)[1]:
            if history := store.finished_history(run.id):
                write_checked_json(store.history(run.id), history)
                self.notes.append(f"{error} It is restored from the weights.")
            else:
                store.history(run.id).replace(store.history(run.id).with_suffix(".damaged"))
                self.notes.append(f"{error} It is set aside, and its training curve is lost.")
