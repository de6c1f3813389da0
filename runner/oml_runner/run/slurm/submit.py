"""Submit what a study still lacks, and nothing that is queued already."""

import math
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from more_itertools import map_reduce

from oml_runner.core.errors import InputError, OmlError
from oml_runner.run.hardware import check_device_name
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import JobOrder, Ledger, Submission, new_name
from oml_runner.run.jobs.queue import Queue
from oml_runner.run.slurm import sbatch
from oml_runner.run.slurm.packing import JobArray, pack
from oml_runner.run.slurm.profile import Profile, find_profile, read_profile
from oml_runner.run.slurm.script import Script, check_results_path
from oml_runner.run.slurm.snapshot import Snapshot
from oml_runner.study.limits import LARGEST_GPU_BYTES, Capacity
from oml_runner.study.planning.plan import Plan
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.status import is_done

_REPORT_SECONDS = 10.0
"""Hundreds of jobs write their status to one shared file system."""
_MOST_DEPENDENCIES = 100


@dataclass(frozen=True)
class Site:
    path: Path
    profile: Profile
    device: str

    @property
    def capacity(self) -> Capacity:
        profile = self.profile
        host = profile.memory_gb * 2**30 if profile.memory_gb else math.inf
        gpu = profile.gpu_memory_gb * 2**30 if profile.gpu_memory_gb else LARGEST_GPU_BYTES
        return Capacity(host, None if self.device == "cpu" else gpu, f"a job of {self.path}")

    @classmethod
    def load(cls, name: str, device: str, results: Path) -> "Site":
        """Settle the device now, so that no job falls back to the CPU or takes an unasked GPU."""
        check_device_name(device)
        path = find_profile(name)
        profile = read_profile(path)
        check_results_path(results)
        if device == "cpu":
            return cls(path, profile.without_gpus(), "cpu")
        if profile.gpus():
            return cls(path, profile, "cuda" if device == "auto" else device)
        if device == "auto":
            return cls(path, profile, "cpu")
        raise InputError(f"--device {device}: {path} asks for no GPU. Set gpus_per_node or gres.")


def require_slurm() -> None:
    for command in ("sbatch", "srun", "squeue"):
        if not shutil.which(command):
            raise InputError(
                f"There is no {command} here. Submit from a login node of the cluster, where you "
                "may need `module load slurm`, or leave out --cluster to run on this machine."
            )


class Preview(NamedTuple):
    jobs: int
    gpu_hours: float
    """The hours if every job runs to its time limit once."""
    script: str | None
    """The first array's script. The others differ in name, size and dependencies."""


def preview(plan: Plan, site: Site, queued: Collection[str]) -> Preview:
    arrays = pack(plan.missing(queued), site.profile, plan.done, queued)
    if not arrays:
        return Preview(0, 0.0, None)
    folder = Ledger(plan.store).folder(new_name(plan.study.name))
    script = Script(site.profile, folder, Snapshot.take(plan.store).folder, len(arrays[0].jobs))
    jobs = sum(len(array.jobs) for array in arrays)
    gpu_hours = jobs * site.profile.gpus() * site.profile.time_minutes / 60
    return Preview(jobs, gpu_hours, sbatch.text_of(script))


@dataclass
class Receipt:
    queued: set[str]
    """The runs that were queued beforehand."""
    accepted: list[Submission] = field(default_factory=list)
    refusal: str | None = None
    unsent_jobs: int = 0


def submit(plan: Plan, site: Site, settings: WorkerOptions, on_wait: Callable[[], None]) -> Receipt:
    """Submit array after array, until all are accepted or one is refused. Updates `plan.done`."""
    ledger = Ledger(plan.store)
    with ledger.locked(on_wait) as lock:
        lacking = plan.unfinished()
        queue = Queue.settled(plan.store, lacking)
        if queue.warnings:
            raise OmlError(" ".join([*queue.warnings, "Nothing was submitted. Try again later."]))
        _recover(queue)
        queued = queue.covering(lacking)
        # A job may have finished since the plan was made.
        plan.done.update(i for i in lacking - queued if is_done(plan.store, i, verify=True))
        _claim(queue, plan, queued)
        receipt = Receipt(queued)
        if plan.missing(queued):
            _Sender(plan, site, settings, queue, lock).send_all(receipt)
        return receipt


def _recover(queue: Queue) -> None:
    """Adopt or forget each submission whose command never heard that sbatch had accepted it."""
    ledger, root = queue.ledger, queue.ledger.store.root
    unconfirmed = [j for j in queue.jobs if not (j.submission.slurm_id or j.submission.process)]
    for name, jobs in map_reduce(unconfirmed, lambda job: job.submission.name).items():
        submission, folder = jobs[0].submission, ledger.folder(name)
        for job in jobs:
            if job.id:
                sbatch.supply_call(folder, root, job.index, job.id, submission.entry_point)
                submission.slurm_id = job.id.partition("_")[0]
                submission.cluster = job.cluster
        if submission.slurm_id:
            ledger.save(submission)
        elif not any(job.alive for job in jobs):
            ledger.remove(name)


def _claim(queue: Queue, plan: Plan, queued: set[str]) -> None:
    """Note which evaluations this study expects of jobs that it didn't submit.

    Pretrainings need no claim: whichever job has an evaluation can also make its representation.
    """
    claimed: dict[str, tuple[Submission, set[str]]] = {}
    for run in (run for unit in plan.units for run in unit.evaluations if run.id in queued):
        if job := queue.maker(run.id):
            claimed.setdefault(job.submission.name, (job.submission, set()))[1].add(run.id)
    for submission, run_ids in claimed.values():
        earlier = submission.claims.get(plan.study.name, [])
        if not run_ids.issubset(earlier):
            submission.claims[plan.study.name] = sorted(run_ids.union(earlier))
            queue.ledger.save(submission)


class _Sender:
    def __init__(
        self, plan: Plan, site: Site, settings: WorkerOptions, queue: Queue, lock: int
    ) -> None:
        self._plan, self._queue, self._lock = plan, queue, lock
        clusters = site.profile.clusters()
        limits = map(slurm.array_limit, clusters.split(",") if clusters else [None])
        size = min([site.profile.array_size, *filter(None, limits)])
        self._profile = site.profile.model_copy(update={"array_size": size})
        report_seconds = min(_REPORT_SECONDS, settings.checkpoint_seconds)
        self._settings = settings.model_copy(
            update={"device": site.device, "report_seconds": report_seconds}
        )
        self._snapshot = Snapshot.take(plan.store)
        self._makers: dict[str, tuple[str | None, str | None]] = {}
        """The id and the cluster of the first job that was given each run."""

    def send_all(self, receipt: Receipt) -> None:
        plan, queued = self._plan, receipt.queued
        self._snapshot.save()
        self._makers = {
            run_id: (job.id, job.cluster) for run_id in queued if (job := self._queue.maker(run_id))
        }
        arrays = pack(plan.missing(queued), self._profile, plan.done, queued)
        for position, array in enumerate(arrays):
            try:
                receipt.accepted.append(self._send(array))
            except slurm.SlurmError as error:
                receipt.refusal = str(error)
                receipt.unsent_jobs = sum(len(unsent.jobs) for unsent in arrays[position:])
                return

    def _send(self, array: JobArray) -> Submission:
        ledger, profile, study = self._queue.ledger, self._profile, self._plan.study.name
        orders = [
            JobOrder(
                units=units,
                settings=self._settings,
                workers=profile.tasks_per_job,
                cpus=profile.cpus,
                stalled_requeues=profile.stalled_requeues,
                limit_seconds=60 * profile.time_minutes,
                warning_seconds=profile.warning_seconds,
            )
            for units in array.jobs
        ]
        # Recorded first, and kept if sbatch fails: it may have timed out after the job was taken.
        submission = ledger.add(
            new_name(study), study, orders, cluster=profile.clusters(), home=slurm.home_cluster()
        )
        folder, code = ledger.folder(submission.name), self._snapshot.folder
        script = Script(profile, folder, code, len(orders), self._dependencies(array))
        submission.slurm_id, submission.cluster = sbatch.send(
            script, ledger.store.root, self._lock, submission.entry_point
        )
        ledger.save(submission)
        # A job can wait only for jobs of its own cluster, so later arrays follow the first.
        self._profile = profile.model_copy(update={"cluster": submission.cluster})
        for index, runs in enumerate(submission.jobs):
            for run_id in runs:
                self._makers.setdefault(run_id, (submission.job_id(index), submission.cluster))
        return submission

    def _dependencies(self, array: JobArray) -> list[str]:
        makers = (self._makers[run_id] for run_id in array.awaited & self._makers.keys())
        ids = {job for job, cluster in makers if job and cluster == self._profile.clusters()}
        if len(ids) > _MOST_DEPENDENCIES:
            ids = {job_id.partition("_")[0] for job_id in ids}
        return sorted(ids)
