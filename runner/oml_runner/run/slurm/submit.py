"""Submit what a study still lacks, and nothing that is queued already."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from more_itertools import map_reduce

from oml_runner.core.errors import InputError, OmlError
from oml_runner.run.hardware import check_device_name
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import JobOrder, Ledger, Submission, new_name
from oml_runner.run.jobs.queue import Job, Queue
from oml_runner.run.slurm import sbatch
from oml_runner.run.slurm.packing import pack
from oml_runner.run.slurm.profile import Profile, find_profile, read_profile
from oml_runner.run.slurm.script import Script, check_results_path
from oml_runner.run.slurm.snapshot import Snapshot
from oml_runner.study.limits import LARGEST_GPU_BYTES, Capacity
from oml_runner.study.planning.plan import Plan
from oml_runner.study.planning.work import WorkerOptions, WorkUnit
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

    def order(self, units: list[WorkUnit], options: WorkerOptions) -> JobOrder:
        report_seconds = min(_REPORT_SECONDS, options.checkpoint_seconds)
        changes = {"device": self.device, "report_seconds": report_seconds}
        return JobOrder(
            units=units,
            settings=options.model_copy(update=changes),
            workers=self.profile.tasks_per_job,
            cpus=self.profile.cpus,
            stalled_requeues=self.profile.stalled_requeues,
            limit_seconds=60 * self.profile.time_minutes,
            warning_seconds=self.profile.warning_seconds,
        )


class Receipt(NamedTuple):
    queued: set[str]
    """The runs that were queued beforehand."""
    accepted: list[Submission]
    refusal: str | None = None
    unsent_jobs: int = 0


def submit(plan: Plan, site: Site, options: WorkerOptions) -> Receipt:
    """Submit array after array, until all are accepted or one is refused. Updates `plan.done`."""
    with Ledger(plan.store).locked() as lock:
        lacking = plan.unfinished()
        queue = Queue.settled(plan.store, lacking)
        if queue.warnings:
            raise OmlError(" ".join([*queue.warnings, "Nothing was submitted. Try again later."]))
        _recover(queue)
        queued = queue.covering(lacking)
        # A job may have finished since the plan was made.
        plan.done.update(i for i in lacking - queued if is_done(plan.store, i, verify=True))
        _claim(queue, plan, queued)
        if not plan.missing(queued):
            return Receipt(queued, [])
        return _send_all(plan, site, options, queue, queued, lock)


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
    changed: dict[str, Submission] = {}
    for run in (run for unit in plan.units for run in unit.evaluations if run.id in queued):
        if job := queue.maker(run.id):
            claim = job.submission.claims.setdefault(plan.study.name, set())
            if run.id not in claim:
                claim.add(run.id)
                changed[job.submission.name] = job.submission
    for submission in changed.values():
        queue.ledger.save(submission)


def _send_all(
    plan: Plan, site: Site, options: WorkerOptions, queue: Queue, queued: set[str], lock: int
) -> Receipt:
    ledger, study, accepted = queue.ledger, plan.study.name, list[Submission]()
    # For each run, this holds the first job that was given it.
    makers = {run_id: job for run_id in queued if (job := queue.maker(run_id))}
    profile, home = _within_array_limit(site.profile), slurm.home_cluster()
    snapshot = Snapshot(plan.store)
    snapshot.save()
    arrays = pack(plan.missing(queued), profile, plan.done, queued)
    for jobs, awaited in arrays:
        orders, cluster = [site.order(units, options) for units in jobs], profile.clusters()
        # Recorded first, and kept if sbatch fails: it may have timed out after the job was taken.
        sent = ledger.add(new_name(study), study, orders, cluster=cluster, home=home)
        after = _dependencies([makers[run_id] for run_id in awaited & makers.keys()], cluster)
        script = Script(profile, ledger.folder(sent.name), snapshot.folder, len(jobs), after)
        try:
            sent.slurm_id, sent.cluster = sbatch.send(script, sent.results, lock, sent.entry_point)
        except slurm.SlurmError as error:
            unsent = sum(len(array.jobs) for array in arrays[len(accepted) :])
            return Receipt(queued, accepted, str(error), unsent)
        ledger.save(sent)
        accepted.append(sent)
        # A job can wait only for jobs of its own cluster, so later arrays follow the first.
        profile = profile.model_copy(update={"cluster": sent.cluster})
        for index, runs in enumerate(sent.jobs):
            job = Job(sent, index, sent.job_id(index), "PENDING", cluster=sent.cluster)
            makers.update(dict.fromkeys(runs.keys() - makers.keys(), job))
    return Receipt(queued, accepted)


def _within_array_limit(profile: Profile) -> Profile:
    clusters = profile.clusters()
    limits = map(slurm.array_limit, clusters.split(",") if clusters else [None])
    size = min([profile.array_size, *filter(None, limits)])
    return profile.model_copy(update={"array_size": size})


def _dependencies(awaited: list[Job], cluster: str | None) -> list[str]:
    ids = {job.id for job in awaited if job.id and job.cluster == cluster}
    if len(ids) > _MOST_DEPENDENCIES:
        ids = {job_id.partition("_")[0] for job_id in ids}
    return sorted(ids)
