"""Run a short trial of each different workload of a study, as many at a time as the study would."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from oml_runner.core.console.messages import say
from oml_runner.run.hardware import Slot, worker_environment
from oml_runner.run.pool import crash_cause
from oml_runner.study.planning.timings import Timings
from oml_runner.study.planning.work import Assignment, PlannedRun, WorkerOptions, WorkUnit


def workload_key(settings: object) -> str:
    """Return a key that is equal for settings which differ only in rates and other fractions."""
    return repr(json.loads(json.dumps(settings), parse_float=lambda _: None))


def workload(run: PlannedRun) -> str:
    return workload_key(run.config | {"seed": None})


def run_trials(
    units: Sequence[WorkUnit], options: WorkerOptions, slots: Sequence[Slot]
) -> dict[str, Timings]:
    """Return the timings under each pretraining's workload, and within under each evaluation's."""
    firsts: dict[str, WorkUnit] = {}
    evaluations: dict[str, dict[str, PlannedRun]] = {}
    for unit in units:
        firsts.setdefault(key := workload(unit.pretraining), unit)
        evaluations.setdefault(key, {}).update((workload(run), run) for run in unit.evaluations)
    free: SimpleQueue[Slot] = SimpleQueue()
    for slot in slots:
        free.put(slot)

    def trial(key: str) -> Timings:
        runs, slot = evaluations[key], free.get()
        try:
            say(f"Timing {firsts[key].pretraining.label}")
            found = _trial(firsts[key].with_evaluations(list(runs.values())), options, slot)
        finally:
            free.put(slot)
        if not found.failure:
            found.evaluations = {name: found.evaluations[run.id] for name, run in runs.items()}
        return found

    with ThreadPoolExecutor(len(slots)) as threads:
        return dict(zip(firsts, threads.map(trial, firsts), strict=True))


def _trial(unit: WorkUnit, options: WorkerOptions, slot: Slot) -> Timings:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "timings.json")
        done = subprocess.run(
            [sys.executable, "-P", "-m", "oml_runner.run.worker.trial", answer],
            input=Assignment(unit=unit, settings=slot.applied_to(options))
            .model_dump_json()
            .encode(),
            capture_output=True,
            env=worker_environment(slot.threads),
            check=False,
        )
        if done.returncode == 0 and answer.exists():
            return Timings.model_validate_json(answer.read_bytes())
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return Timings(failure=last_words if done.returncode > 0 else crash_cause(done.returncode))
