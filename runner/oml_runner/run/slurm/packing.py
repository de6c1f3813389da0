"""Divide missing work into units, jobs and arrays."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from more_itertools import chunked

from oml_runner.run.slurm.profile import Profile
from oml_runner.study.planning.work import PretrainingRun, WorkUnit


@dataclass(frozen=True)
class JobArray:
    jobs: list[list[WorkUnit]]
    awaited: set[str]
    """The pretrainings that it needs and that earlier jobs make."""


def pack(
    units: Sequence[WorkUnit], profile: Profile, done: Collection[str], queued: Collection[str]
) -> list[JobArray]:
    """Return arrays in the order of submission: first those that can start at once."""
    # Each wave waits for the jobs of the one before that make the representations which it needs.
    waves: dict[int, list[WorkUnit]] = defaultdict(list)
    awaited: dict[int, set[str]] = defaultdict(set)
    made_in = dict.fromkeys(queued, 0)

    def add(parts: list[WorkUnit], needed: PretrainingRun | None) -> int:
        wave = made_in[needed.id] + 1 if needed and needed.id in made_in else 0
        waves[wave] += parts
        awaited[wave].update([needed.id] if needed and wave else [])
        return wave

    for unit in units:
        run, size = unit.pretraining, profile.evaluations_per_task
        parts = [unit.with_evaluations(some) for some in chunked(unit.evaluations, size)] or [unit]
        if run.id not in done and run.id not in queued:
            made_in[run.id] = add([parts.pop(0)], run.start_run)
        add(parts, run)
    return [
        JobArray(jobs, awaited[wave] & _needed_by(jobs))
        for wave in sorted(waves)
        for jobs in chunked(chunked(waves[wave], profile.tasks_per_job), profile.array_size)
    ]


def _needed_by(jobs: list[list[WorkUnit]]) -> set[str]:
    runs = [unit.pretraining for job in jobs for unit in job]
    return {run.id for run in runs} | {run.start_run.id for run in runs if run.start_run}
