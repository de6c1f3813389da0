"""Which of a plan's runs are done, and which stored files can't be used."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from oml_runner.core.errors import DamagedFileError, NewerFormatError
from oml_runner.io.atomic import write_json
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.study.planning.work import PretrainingRun, WorkUnit
from oml_runner.study.storage.results import has_result
from oml_runner.study.storage.torch_files import check_archive, plain_values

if TYPE_CHECKING:
    from oml_runner.study.planning.plan import Plan


def find_done(plan: Plan, *, with_weights: bool) -> None:
    """Unless `with_weights`, a pretraining whose evaluations are all done needs no weights."""
    store = plan.store
    for unit in plan.units:
        for run in unit.evaluations:
            finished = partial(has_result, store, run.id)
            _inspect(plan, run.id, finished, store.evaluation_checkpoint(run.id))
        parent = unit.pretraining.id
        is_needed = with_weights or any(run.id not in plan.done for run in unit.evaluations)
        if is_needed or store.weights(parent).exists():
            finished = partial(_has_weights, plan, unit, always_read=with_weights)
            _inspect(plan, parent, finished, store.pretraining_checkpoint(parent))
        else:
            plan.done.add(parent)


def _inspect(plan: Plan, run_id: str, finished: Callable[[], bool], checkpoint: Path) -> None:
    """Count a run as done or not, and note each of its files that can't be used."""
    try:
        if finished():
            plan.done.add(run_id)
            return
    except DamagedFileError as error:
        plan.notes.append(f"{error} It counts as new.")
    except NewerFormatError as error:
        plan.done.add(run_id)
        plan.notes.append(f"{error} It is left as it is.")
        return
    try:
        with suppress(FileNotFoundError):
            check_archive(checkpoint)
    except DamagedFileError as error:
        plan.notes.append(f"{error} Its run starts again from the beginning.")
    except NewerFormatError as error:
        plan.notes.append(f"{error} It is left as it is, so its run can't go on.")


def _has_weights(plan: Plan, unit: WorkUnit, *, always_read: bool) -> bool:
    weights = plan.store.weights(unit.pretraining.id)
    try:
        changed = weights.stat().st_mtime_ns
        # Reading all of a big study's weights takes minutes. Results made since vouch for them.
        vouched_for = not always_read and all(
            run.id in plan.done and plan.store.result(run.id).stat().st_mtime_ns > changed
            for run in unit.evaluations
        )
        if not (vouched_for and plan.store.has_weights(unit.pretraining.id)):
            check_archive(weights)
    except FileNotFoundError:
        return False
    return True


def repair_records(plan: Plan, run: PretrainingRun) -> None:
    """Write a finished pretraining's config and curves again if they are damaged."""
    store = plan.store
    try:
        with suppress(FileNotFoundError):
            read_checked_json(store.pretraining_config(run.id))
    except DamagedFileError as error:
        write_json(store.pretraining_config(run.id), run.config)
        plan.notes.append(f"{error} It is written again.")
    try:
        store.read_history(run.id)
    except DamagedFileError as error:
        if history := json.loads(plain_values(store.weights(run.id)).get("history", "null")):
            write_checked_json(store.history(run.id), history)
            plan.notes.append(f"{error} It is restored from the weights.")
        else:
            store.history(run.id).replace(store.history(run.id).with_suffix(".damaged"))
            plan.notes.append(f"{error} It is set aside, and its training curve is lost.")
