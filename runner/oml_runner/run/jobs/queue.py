"""The ledger's jobs at one moment: which are alive, and which runs they will still make."""

import functools
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from more_itertools import map_reduce

from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import Ledger, Submission, this_user
from oml_runner.run.jobs.locks import is_held
from oml_runner.study.storage.status import Status, read_status
from oml_runner.study.storage.store import Store

GONE = "GONE"
UNKNOWN = "UNKNOWN"
HIDDEN = "HIDDEN"
_SETTLE_SECONDS = 60
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


def polls() -> Iterator[float]:
    """Yield the seconds waited so far, ever more rarely, because many people share a controller."""
    began = time.monotonic()
    while True:
        yield (waited := time.monotonic() - began)
        time.sleep(min(_SHORTEST_PAUSE + waited / 20, _LONGEST_PAUSE))


@dataclass(frozen=True, eq=False)
class Job:
    submission: Submission
    index: int
    id: str | None
    """SLURM's id. None for a local pool, and for a job that SLURM isn't known to have taken."""
    state: str
    """SLURM's state. Else `GONE` once it is forgotten, `UNKNOWN` if SLURM can't be asked, or
    `HIDDEN` if SLURM wouldn't show it to this user."""
    reason: str = ""
    cluster: str | None = None
    """None for this host's own."""

    @property
    def runs(self) -> dict[str, str]:
        return self.submission.jobs[self.index]

    @property
    def alive(self) -> bool:
        return self.state != GONE and self.state not in slurm.ENDINGS

    @property
    def title(self) -> str:
        if process := self.submission.process:
            return f"process {process.pid} on {process.host}"
        return f"job {self.id or self.submission.name}"

    def wrote(self, status: Status) -> bool:
        if process := self.submission.process:
            return status.host == process.host and status.updated >= self.submission.created
        return self.id is not None and status.slurm_job == self.id


def cluster_of(submission: Submission) -> str | None:
    """Return the cluster that commands must name to reach its jobs, or None for this host's."""
    elsewhere = submission.home and slurm.home_cluster() not in (None, submission.home)
    return submission.cluster or (submission.home if elsewhere else None)


class Queue:
    """The jobs that were given any of `run_ids`, or all jobs. SLURM is asked only if need be.

    Look for results after making it: a job that it shows as ended may have just written them.
    """

    def __init__(self, store: Store, run_ids: Collection[str] | None = None) -> None:
        self.ledger = Ledger(store)
        submissions, damaged = self.ledger.read()
        self.warnings = [
            f"{path} is damaged, and a job called {path.parent.name} may be alive. "
            "Wait for it, or cancel it and delete its folder."
            for path in damaged
            if self.may_be_alive(path.parent.name)
        ]
        """Why more may be queued, or less, than is shown."""
        if run_ids is not None:
            wanted = set(run_ids)
            submissions = [s for s in submissions if not all(map(wanted.isdisjoint, s.jobs))]
        submissions = list(filter(self.ledger.writes_here, submissions))
        listings = self._ask_slurm([s for s in submissions if not s.process])
        self.jobs = [self._job(s, i, listings) for s in submissions for i in range(len(s.jobs))]
        self.jobs_of: dict[str, list[Job]] = defaultdict(list)
        """For each run, every job that was given it, oldest first."""
        for job in self.jobs:
            for run_id in job.runs:
                self.jobs_of[run_id].append(job)
        self.status = functools.cache(functools.partial(read_status, store))

    @classmethod
    def settled(cls, store: Store, run_ids: Collection[str] | None = None) -> "Queue":
        """Wait out jobs that are COMPLETING, which may yet turn out ended or requeued."""
        for waited in polls():
            queue = cls(store, run_ids)
            if waited > _SETTLE_SECONDS or all(job.state != "COMPLETING" for job in queue.jobs):
                break
        return queue

    def may_be_alive(self, name: str) -> bool:
        """Return whether a submission without a usable record may still have a job."""
        if (lock := self.ledger.pool_lock(name)).exists():
            return is_held(lock)
        # Its cluster can't be read from the record, but the script that was sent names it too.
        scripts = (f.read_text(errors="replace") for f in self.ledger.folder(name).glob("*.sh"))
        named = re.search(r"--clusters?=(\S+)", "".join(scripts))
        try:
            return slurm.is_alive(name, named[1] if named else None)
        except slurm.SlurmError:
            return shutil.which("squeue") is not None

    def _ask_slurm(self, submissions: list[Submission]) -> slurm.Listings | None:
        names = map_reduce(submissions, lambda s: (cluster_of(s), s.user), lambda s: s.name)
        try:
            answers = [slurm.queued(some, *where) for where, some in names.items()]
            return {key: listing for answer in answers for key, listing in answer.items()}
        except slurm.SlurmError as error:
            self.warnings.append(f"SLURM can't be asked what is queued: {error}.")
            return None

    def _job(self, submission: Submission, index: int, listings: slurm.Listings | None) -> Job:
        if submission.process:
            alive = is_held(self.ledger.pool_lock(submission.name))
            return Job(submission, index, None, "RUNNING" if alive else GONE)
        if listings and (listing := listings.get((submission.name, index))):
            return Job(submission, index, *listing)
        cluster = cluster_of(submission)
        state = UNKNOWN if listings is None else GONE
        if state == GONE and submission.user != this_user() and slurm.may_hide_jobs(cluster):
            state = HIDDEN if self.ledger.read_ending(submission.name, index) is None else GONE
        return Job(submission, index, submission.job_id(index), state, cluster=cluster)

    def maker(self, run_id: str) -> Job | None:
        """Return the job that is making the run, or else the first that will."""
        jobs = [job for job in self.jobs_of[run_id] if job.alive and not self._gave_up(job, run_id)]
        if jobs and (status := self.status(run_id)) and status.state == "running":
            jobs.sort(key=lambda job: not job.wrote(status))
        return jobs[0] if jobs else None

    def _gave_up(self, job: Job, run_id: str) -> bool:
        statuses = (self.status(run_id), self.status(job.runs[run_id]))
        return any(s and s.state == "failed" and job.wrote(s) for s in statuses)

    def is_being_made(self, run_id: str) -> bool:
        """Return whether a worker has the run in hand, even one that no listed job started."""
        status = self.status(run_id)
        if not (status and status.state == "running"):
            return False
        job = self.maker(run_id)
        if job and job.id and job.wrote(status) and job.state != HIDDEN:
            return job.state in ("RUNNING", UNKNOWN)
        return is_held(self.ledger.store.lock(run_id))

    def covering(self, run_ids: Collection[str]) -> set[str]:
        """Return those of the runs that will be made without another submission."""
        return {run_id for run_id in run_ids if self.maker(run_id) or self.is_being_made(run_id)}
