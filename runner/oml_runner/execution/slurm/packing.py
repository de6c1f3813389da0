"""Divide missing work into tasks, jobs and arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from oml_runner.execution.slurm.profile import Profile
from oml_runner.planning.task import Task

T = TypeVar("T")


@dataclass(frozen=True)
class JobArray:
    jobs: list[list[Task]]
    awaited: set[str]
    """The pretrainings that it needs and that earlier jobs make."""


def pack(
    tasks: Sequence[Task], profile: Profile, done: Collection[str], queued: Collection[str]
) -> list[JobArray]:
    """Arrays in the order of submission: first those that can start at once."""
    ready: list[Task] = []
    waiting: list[Task] = []
    for task in tasks:
        size = profile.evaluations_per_task
        parts = task.split(size) if size else [task]
        if task.pretraining.id in done:
            ready += parts
        elif task.pretraining.id in queued:
            waiting += parts
        else:
            ready.append(parts[0])
            waiting += parts[1:]
    return [
        JobArray(jobs, {task.pretraining.id for job in jobs for task in job if group is waiting})
        for group in (ready, waiting)
        for jobs in _chunks(_chunks(group, profile.tasks_per_job), profile.array_size)
    ]


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
