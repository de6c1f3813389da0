"""Run a short trial of each different workload of a study, as many at a time as the study would."""

import json
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from more_itertools import map_reduce

from oml_runner.core.console.messages import say
from oml_runner.run.hardware import Slot, run_module
from oml_runner.run.pool import crash_cause
from oml_runner.study.planning.timings import Timings
from oml_runner.study.planning.work import Assignment, WorkerOptions, WorkUnit

_MODULE = "oml_runner.run.worker.trial"


def workload(config: dict[str, Any]) -> str:
    """Return a key that is equal for configs which differ only in seeds, rates and fractions."""
    return repr(json.loads(json.dumps(config | {"seed": None}), parse_float=lambda _: None))


def run_trials(
    units: Sequence[WorkUnit], options: WorkerOptions, slots: Sequence[Slot]
) -> dict[str, Timings]:
    """Return the timings under each pretraining's workload, and within under each evaluation's."""
    alike = map_reduce(units, lambda unit: workload(unit.pretraining.config))
    free: SimpleQueue[Slot] = SimpleQueue()
    for slot in slots:
        free.put(slot)

    def trial(group: list[WorkUnit]) -> Timings:
        runs = {workload(run.config): run for unit in group for run in unit.evaluations}
        slot = free.get()
        try:
            found = _trial(group[0].with_evaluations(list(runs.values())), slot.applied_to(options))
        finally:
            free.put(slot)
        if not found.failure:
            found.evaluations = {key: found.evaluations[run.id] for key, run in runs.items()}
        return found

    with ThreadPoolExecutor(len(slots)) as threads:
        return dict(zip(alike, threads.map(trial, alike.values()), strict=True))


def _trial(unit: WorkUnit, options: WorkerOptions) -> Timings:
    say(f"Timing {unit.pretraining.label}")
    given = Assignment(unit=unit, settings=options).model_dump_json()
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "timings.json")
        exit_status, said = run_module(_MODULE, str(answer), threads=options.threads, given=given)
        if exit_status == 0 and answer.exists():
            return Timings.model_validate_json(answer.read_bytes())
    return Timings(failure=said if exit_status > 0 else crash_cause(exit_status))
