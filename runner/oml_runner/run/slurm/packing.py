"""Divide missing work into units, jobs and arrays."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from more_itertools import chunked

from oml_runner.run.slurm.profile import Profile
from oml_runner.study.planning.work import WorkUnit


class JobArray(NamedTuple):
    jobs: list[list[WorkUnit]]
    awaited: set[str]
    """The pretrainings that it needs and that earlier jobs make."""


def pack(
    units: Sequence[WorkUnit], profile: Profile, done: Collection[str], queued: Collection[str]
) -> list[JobArray]:
    """Return arrays in the order of submission: first those that can start at once."""
    # Each wave waits for the jobs of the one before that make the representations which it needs.
    waves: dict[int, list[tuple[WorkUnit, set[str]]]] = defaultdict(list)
    made_in = dict.fromkeys(queued, 0)
    for unit in units:
        run, size = unit.pretraining, profile.evaluations_per_task
        for some in list(chunked(unit.evaluations, size)) or [[]]:
            trains = run.id not in done and run.id not in made_in
            needed = run.start_run if trains else run
            awaited = made_in.keys() & ([needed.id] if needed else [])
            wave = max((made_in[run_id] + 1 for run_id in awaited), default=0)
            waves[wave].append((unit.with_evaluations(some), awaited))
            if trains:
                made_in[run.id] = wave
    arrays = []
    for wave in sorted(waves):
        for array in chunked(waves[wave], profile.tasks_per_job * profile.array_size):
            jobs = list(chunked((unit for unit, _ in array), profile.tasks_per_job))
            arrays.append(JobArray(jobs, {run_id for _, awaited in array for run_id in awaited}))
    return arrays
