"""The state of each run of a study, from its result, its status file and its jobs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from oml_runner.core.console.messages import say
from oml_runner.core.errors import DamagedFileError, InputError, NewerFormatError, suggest
from oml_runner.run.jobs.causes import OUT_OF_MEMORY, Causes
from oml_runner.run.jobs.queue import HIDDEN, UNKNOWN, Job, Queue, polls
from oml_runner.study.planning.plan import run_label
from oml_runner.study.storage.status import KILLED, Status, is_done
from oml_runner.study.storage.store import Manifest, Store

Phase = Literal["done", "running", "queued", "failed", "new"]
PHASES: tuple[Phase, ...] = get_args(Phase)

_NEVER_STARTS = {
    "PartitionConfig": "the partition has no such node, so it won't start. Ask for less",
    "PartitionTimeLimit": "the partition allows less time, so it won't start. Lower time_minutes",
}


@dataclass(frozen=True)
class ListedRun:
    study: str
    id: str
    pretraining_id: str
    pretrain: str
    online: str | None
    """None for a pretraining."""
    label: str

    @property
    def arm(self) -> str:
        return f"{self.pretrain}/{self.online}" if self.online else f"{self.pretrain} (pretraining)"


@dataclass(frozen=True)
class RunState:
    run: ListedRun
    phase: Phase
    detail: str = ""
    """The progress, the reason for waiting, or the cause of the failure."""
    job: Job | None = None
    progress: Status | None = None

    @property
    def active(self) -> bool:
        return self.phase in ("running", "queued")


def study_names(store: Store, study: str | None) -> list[str]:
    """Return the named study, or else all."""
    names = store.studies()
    if not names:
        raise InputError(f"{store.root} holds no study. Name the results folder with --results.")
    if study is not None and study not in names:
        raise InputError(f"{store.root} holds no study called {study!r}. {suggest(study, names)}")
    return names if study is None else [study]


def open_results(folder: Path, study: str | None = None) -> Store:
    """Return the folder's store. One without studies is the wrong one, and so is refused."""
    study_names(store := Store(folder.expanduser().absolute()), study)
    return store


def readable_runs(store: Store, study: str | None) -> list[ListedRun]:
    """Return the runs of one study or of all. An unreadable study doesn't hide the others."""
    runs, names = [], study_names(store, study)
    for name in names:
        try:
            runs += runs_of(store.read_manifest(name))
        except (DamagedFileError, NewerFormatError) as error:
            if len(names) == 1:
                raise
            say(str(error))
    return runs


def runs_of(manifest: Manifest) -> list[ListedRun]:
    runs: dict[str, ListedRun] = {}
    for entry in manifest["runs"]:
        parent, arm = entry["pretraining_id"], entry["pretrain"]
        for run_id, online in ((parent, None), (entry["id"], entry["online"])):
            if run_id not in runs:
                label = run_label(entry, pretraining=online is None)
                runs[run_id] = ListedRun(manifest["name"], run_id, parent, arm, online, label)
    return list(runs.values())


class Observer:
    """Looks at runs again and again, without reading a finished result twice."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._done: set[str] = set()
        self.warnings: list[str] = []
        """What the latest look couldn't find out."""

    def follow(self, runs: Callable[[], Sequence[ListedRun]]) -> Iterator[list[RunState]]:
        """Yield the runs' states again and again, until none is queued or running."""
        for _ in polls():
            yield (states := self.look(runs()))
            if not any(state.active for state in states):
                return

    def look(self, runs: Sequence[ListedRun]) -> list[RunState]:
        unfinished = self._unfinished(run.id for run in runs)
        evaluations = [run for run in runs if run.online]
        unneeded = {run.pretraining_id for run in evaluations}
        unneeded -= {run.pretraining_id for run in evaluations if run.id in unfinished}
        queue = Queue(self._store, unfinished)
        self.warnings = queue.warnings
        causes = Causes(queue)
        states = [
            _state(run, queue, causes) if run.id in unfinished else RunState(run, "done")
            for run in runs
        ]
        # A run may have finished, and its job ended, since its result was looked for.
        self._unfinished(state.run.id for state in states if not state.active)
        # Weights that were deleted once their evaluations were done aren't missing.
        idle = (unneeded & unfinished) - {state.run.id for state in states if state.active}
        deleted = {i for i in idle if not (self._store.weights(i).exists() or queue.status(i))}
        done = self._done | deleted
        return [RunState(s.run, "done") if s.run.id in done else s for s in states]

    def _unfinished(self, run_ids: Iterable[str]) -> set[str]:
        unknown = set(run_ids) - self._done
        self._done.update(run_id for run_id in unknown if is_done(self._store, run_id))
        return unknown - self._done


def _state(run: ListedRun, queue: Queue, causes: Causes) -> RunState:
    status, job = queue.status(run.id), queue.maker(run.id)
    if status and queue.is_being_made(run.id):
        return RunState(run, "running", status.progress(), job, status)
    if job:
        return RunState(run, "queued", _reason(job), job)
    accepted = [j for j in queue.jobs_of[run.id] if j.id or j.submission.process]
    job = accepted[-1] if accepted else None
    if cause := _failure(status, job, causes):
        return RunState(run, "failed", cause, job)
    if job and (cause := _failure(queue.status(run.pretraining_id), job, causes)):
        return RunState(run, "failed", f"its pretraining failed: {cause}", job)
    store = queue.ledger.store
    if (path := store.result(run.id) if run.online else store.weights(run.id)).exists():
        return RunState(run, "failed", f"{path} can't be read", job)
    return RunState(run, "failed", causes.of(job), job) if job else RunState(run, "new")


def _reason(job: Job) -> str:
    if job.state == "RUNNING":
        return "waiting for its turn in a running job"
    if job.state == HIDDEN:
        folder = f"jobs/{job.submission.name}"
        return f"another user's job, which SLURM hides. If it has ended, delete {folder}"
    if job.state == UNKNOWN:
        return "submitted, but SLURM can't be asked"
    if job.state != "PENDING" or job.reason == "None":
        return job.state.capitalize()
    return f"{job.reason}: {hint}" if (hint := _NEVER_STARTS.get(job.reason)) else job.reason


def _failure(status: Status | None, job: Job | None, causes: Causes) -> str | None:
    """Return the cause that a status gives, unless it dates from before the run's last job."""
    if not status or status.state != "failed":
        return None
    if job and not job.wrote(status) and status.updated < job.submission.created:
        return None
    if job and status.cause == KILLED and not job.alive and causes.of(job) == OUT_OF_MEMORY:
        return OUT_OF_MEMORY
    return status.cause or "unknown cause"
