"""Stop the jobs of one study, apart from those that another study is waiting for."""

import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from oml_runner.core.errors import OmlError
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.causes import CANCELLED
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.jobs.locks import is_held
from oml_runner.run.jobs.queue import HIDDEN, Job, Queue
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Manifest, Store


@dataclass
class Cancellation:
    stopped: list[Job] = field(default_factory=list)
    kept: dict[Job, list[str]] = field(default_factory=dict)
    """Jobs that go on, with the studies that need them."""
    out_of_reach: list[Job] = field(default_factory=list)
    """Local pools on other machines, and other users' jobs."""
    survivors: list[Job] = field(default_factory=list)
    """Local pools of which something outlived being killed."""


def outdated_jobs(store: Store, manifest: Manifest) -> list[Job]:
    """Return the study's live jobs that neither this version of it nor another study needs."""
    claimed = {run for s in Ledger(store).read()[0] for run in s.claims.get(manifest["name"], [])}
    wanted = _ids_in(manifest)
    unwanted = [run for run in claimed - wanted if not is_done(store, run)]
    queue = Queue(store, unwanted)
    return [] if queue.warnings else _decide(queue, manifest["name"], wanted).stopped


def _ids_in(manifest: Manifest) -> set[str]:
    return {run_id for run in manifest["runs"] for run_id in (run["id"], run["pretraining_id"])}


def cancel(
    store: Store,
    study: str,
    on_wait: Callable[[], None],
    grace_seconds: float,
    *,
    only_outdated: bool = False,
) -> Cancellation:
    """Stop the study's jobs. Kill local pools that haven't left within `grace_seconds`."""
    from oml_runner.run.jobs.processes import PoolProcesses, end_pools

    ledger = Ledger(store)
    with ledger.locked(on_wait):
        claimed = {run for s in ledger.read()[0] for run in s.claims.get(study, [])}
        queue = Queue(store, claimed)
        if queue.warnings:
            raise OmlError(" ".join([*queue.warnings, "Nothing was cancelled."]))
        wanted = _ids_in(store.read_manifest(study)) if only_outdated else set()
        pools = {job: PoolProcesses(ledger, job.submission) for job in queue.jobs if _is_here(job)}
        reachable = {job for job, pool in pools.items() if pool.is_within_reach()}
        outcome = _decide(queue, study, wanted, reachable)
        for job in [job for job in outcome.stopped if job in pools.keys() - reachable]:
            if is_held(ledger.pool_lock(job.submission.name)):
                outcome.stopped.remove(job)
                outcome.out_of_reach.append(job)
        _stop(queue, outcome.stopped)
        left = end_pools([pools[job] for job in outcome.stopped if job in pools], grace_seconds)
        outcome.survivors = [job for job in outcome.stopped if pools.get(job) in left]
        outcome.stopped = [job for job in outcome.stopped if job not in outcome.survivors]
        # Without this study's claim, a shared job stops when its last study is cancelled.
        for submission in {job.submission.name: job.submission for job in outcome.kept}.values():
            submission.claims[study] = sorted(wanted.intersection(submission.claims[study]))
            ledger.save(submission)
    return outcome


def _is_here(job: Job) -> bool:
    return bool(job.submission.process and job.submission.process.host == socket.gethostname())


def _decide(
    queue: Queue, study: str, wanted: set[str], with_processes: Collection[Job] = ()
) -> Cancellation:
    """Choose which jobs stop. One that has a `wanted` run still to make goes on.

    A pool among `with_processes` counts as alive, because a hung worker can outlive its pool.
    """
    outcome = Cancellation()
    submissions = {job.submission.name: job.submission for job in queue.jobs}
    claims = {
        name: {claimant: set(runs) for claimant, runs in submission.claims.items()}
        for name, submission in submissions.items()
    }
    for job in queue.jobs:
        claimed = {name: job.runs.keys() & of for name, of in claims[job.submission.name].items()}
        if not ((job.alive or job in with_processes) and claimed.pop(study, set())):
            continue
        store, process = queue.ledger.store, job.submission.process
        if not all(is_done(store, run_id) for run_id in wanted & job.runs.keys()):
            continue
        if others := [n for n, runs in claimed.items() if not all(is_done(store, r) for r in runs)]:
            outcome.kept[job] = others
        elif job.state == HIDDEN or (process and not _is_here(job)):
            outcome.out_of_reach.append(job)
        else:
            outcome.stopped.append(job)
    return outcome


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
        queue.ledger.write_ending(job.submission.name, job.index, CANCELLED)
