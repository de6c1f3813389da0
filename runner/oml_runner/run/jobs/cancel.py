"""Stop the jobs of one study, apart from those that another study is waiting for."""

import socket
from collections.abc import Iterable
from typing import NamedTuple

from oml_runner.core.errors import OmlError
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.jobs.processes import PoolProcesses, end_pools
from oml_runner.run.jobs.queue import HIDDEN, Job, Queue
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Manifest, Store


class Cancellation(NamedTuple):
    stopped: list[Job]
    kept: dict[Job, list[str]]
    """Jobs that go on, with the studies that need them."""
    out_of_reach: list[Job]
    """Local pools on other machines, and other users' jobs."""
    survivors: list[Job]
    """Local pools of which something outlived being killed."""


def outdated_jobs(store: Store, manifest: Manifest) -> list[Job]:
    """Return the study's live jobs that neither this version of it nor another study needs."""
    study, wanted = manifest["name"], _ids_in(manifest)
    queue = Queue(store, [i for i in _claimed(store, study) - wanted if not is_done(store, i)])
    alive = [job for job in queue.jobs if job.alive and not (queue.warnings or _is_foreign(job))]
    return [job for job, others in _released(store, study, wanted, alive).items() if not others]


def cancel(store: Store, study: str, grace: float, *, only_outdated: bool = False) -> Cancellation:
    """Stop the study's jobs. Kill local pools that haven't left within `grace` seconds."""
    ledger = Ledger(store)
    with ledger.locked():
        queue = Queue(store, _claimed(store, study))
        if queue.warnings:
            raise OmlError(" ".join([*queue.warnings, "Nothing was cancelled."]))
        wanted = _ids_in(store.read_manifest(study)) if only_outdated else set()
        here = (job for job in queue.jobs if job.submission.process and not _is_foreign(job))
        pools = {job: PoolProcesses(ledger, job.submission) for job in here}
        reachable = {job for job, pool in pools.items() if pool.is_within_reach()}
        # A hung worker can outlive its pool.
        alive = (job for job in queue.jobs if job.alive or job in reachable)
        released = _released(store, study, wanted, alive)
        kept = {job: others for job, others in released.items() if others}
        unseen = {job for job in pools.keys() - reachable if pools[job].is_working()}
        unneeded = [job for job in released if job not in kept]
        out_of_reach = [job for job in unneeded if job in unseen or _is_foreign(job)]
        chosen = [job for job in unneeded if job not in out_of_reach]
        _stop(queue, chosen)
        left = end_pools([pools[job] for job in chosen if job in pools], grace)
        survivors = [job for job in chosen if pools.get(job) in left]
        # Without this study's claim, a shared job stops when its last study is cancelled.
        for submission in {job.submission.name: job.submission for job in kept}.values():
            submission.claims[study] &= wanted
            ledger.save(submission)
    return Cancellation([j for j in chosen if j not in survivors], kept, out_of_reach, survivors)


def _ids_in(manifest: Manifest) -> set[str]:
    return {run_id for run in manifest["runs"] for run_id in (run["id"], run["pretraining_id"])}


def _claimed(store: Store, study: str) -> set[str]:
    return {run for sent in Ledger(store).read()[0] for run in sent.claims.get(study, ())}


def _is_foreign(job: Job) -> bool:
    """Return whether the job is a pool on another machine, or one that SLURM hides."""
    process = job.submission.process
    return process.host != socket.gethostname() if process else job.state == HIDDEN


def _released(
    store: Store, study: str, wanted: set[str], jobs: Iterable[Job]
) -> dict[Job, list[str]]:
    """Return the study's jobs with no `wanted` run left, each with the others that wait for it."""

    def has_work(job: Job, run_ids: set[str]) -> bool:
        return not all(is_done(store, run_id) for run_id in job.runs.keys() & run_ids)

    return {
        job: [name for name, runs in claims.items() if name != study and has_work(job, runs)]
        for job in jobs
        if job.runs.keys() & (claims := job.submission.claims).get(study, set())
        and not has_work(job, wanted)
    }


def _stop(queue: Queue, jobs: list[Job]) -> None:
    chosen = set(jobs)
    spared = {job.submission.name for job in queue.jobs if job.alive and job not in chosen}
    # Whole arrays where possible, and the newest first, so that no waiting job is set free.
    for cluster in dict.fromkeys(job.cluster for job in jobs):
        ids = [
            job.id if job.submission.name in spared else job.id.partition("_")[0]
            for job in reversed(jobs)
            if job.id and job.cluster == cluster
        ]
        slurm.cancel(list(dict.fromkeys(ids)), cluster)
    for job in jobs:
        queue.ledger.write_ending(job.submission.name, job.index, slurm.ENDINGS["CANCELLED"])
