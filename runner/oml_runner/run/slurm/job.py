"""The inside of a SLURM job: run its work units in a pool, and requeue it if time runs out."""

import os
import signal
import sys
import time
from pathlib import Path

from oml_runner.core.errors import InputError, OmlError, explain_os_error
from oml_runner.run import hardware
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import JobOrder, Ledger, this_user
from oml_runner.run.pool import Pool
from oml_runner.run.slurm.entry import STARTED_VARIABLE, release_signals
from oml_runner.study.planning.work import STOP_SIGNALS, STOPPED_STATUS, WorkUnit
from oml_runner.study.storage.status import is_done, read_status, slurm_job
from oml_runner.study.storage.store import Store

_EARLIEST_WARNING_SECONDS = 60
"""SLURM may warn so much sooner than it was asked to."""


def run_job(results: str, name: str, index: int) -> None:
    """Run a job, and exit with a non-zero status unless every run is done. submitit calls this."""
    ledger = Ledger(Store(Path(results)))
    try:
        if exit_status := _Attempt(ledger, name, index).run():
            sys.exit(exit_status)
    except (OmlError, OSError) as error:
        cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
        ledger.write_ending(name, index, cause)
        sys.exit(f"Error: {cause}")


class _Attempt:
    """A job's life from one start to its end or its requeue."""

    def __init__(self, ledger: Ledger, name: str, index: int) -> None:
        self._signals: list[int] = []
        # submitit's own handlers ignore SIGTERM, and would requeue before the workers have saved.
        for number in STOP_SIGNALS:
            signal.signal(number, lambda n, _: self._signals.append(n))
        release_signals()
        self._ledger, self._store = ledger, ledger.store
        self._name, self._index = name, index
        ledger.clear_ending(name, index)
        self._order = ledger.read_order(name, index)

    def run(self) -> int:
        self._stand_in_for_a_lost_warning()
        before = self._progress()
        pool = self._pool()
        stopped_by, labels = pool.run(earlier_signals=self._signals), self._order.labels
        failures = {i: cause for i in labels if (cause := pool.failed.get(i) or self._failure(i))}
        for run_id, cause in failures.items():
            print(f"Failed: {labels[run_id]}: {cause}", file=sys.stderr)
        if stopped_by is None:
            self._ledger.write_ending(self._name, self._index, "")
            return 1 if failures else 0
        if self._should_requeue(stopped_by):
            self._requeue(advanced=self._progress() != before)
        return STOPPED_STATUS

    def _stand_in_for_a_lost_warning(self) -> None:
        """Set a timer, because a job with a very slow setup may have missed SLURM's warning."""
        order = self._order
        left = float(os.environ.get(STARTED_VARIABLE, "inf")) + order.limit_seconds - time.time()
        if left < order.warning_seconds + _EARLIEST_WARNING_SECONDS:
            signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGUSR2))
            signal.setitimer(signal.ITIMER_REAL, max(left - order.warning_seconds, 1e-3))

    def _pool(self) -> Pool:
        units = [rest for unit in self._order.units if (rest := self._remainder(unit))]
        try:
            slots = job_slots(self._order) if units else []
        except OmlError:
            # The signal also ends the process that counts the GPUs.
            if not self._signals:
                raise
            slots = []
        return Pool(self._order.model_copy(update={"units": units}), slots)

    def _remainder(self, unit: WorkUnit) -> WorkUnit | None:
        """Return what is neither done nor has failed in an earlier attempt of this job."""
        if self._failure(unit.pretraining.id):
            return None
        unfailed = (run.id for run in unit.runs if not self._failure(run.id))
        left = {run_id for run_id in unfailed if not is_done(self._store, run_id, verify=True)}
        evaluations = [run for run in unit.evaluations if run.id in left]
        return unit.with_evaluations(evaluations) if left else None

    def _failure(self, run_id: str) -> str | None:
        status = read_status(self._store, run_id)
        is_ours = status is not None and status.slurm_job == slurm_job()
        return status.cause if status and is_ours else None

    def _progress(self) -> list[tuple[bool, int]]:
        statuses = {run_id: read_status(self._store, run_id) for run_id in self._order.labels}
        return [(is_done(self._store, i), s.step if s else 0) for i, s in statuses.items()]

    def _should_requeue(self, stopped_by: int) -> bool:
        """Return False if the job is requeued already, or if a requeue would undo cancelling."""
        try:
            listing = slurm.queued([self._name], user=this_user()).get((self._name, self._index))
        except slurm.SlurmError:
            listing = None
        if listing is None:
            return stopped_by == signal.SIGUSR2
        return listing.state == "RUNNING" or listing.reason == "TimeLimit"

    def _requeue(self, *, advanced: bool) -> None:
        counter = self._ledger.folder(self._name) / f"{self._index}.stalls"
        # One mark for each attempt in a row that got nowhere.
        stalls = 0 if advanced else 1 + (counter.stat().st_size if counter.exists() else 0)
        counter.write_text("x" * stalls)
        if stalls > self._order.stalled_requeues:
            raise OmlError(
                f"time limit, with no progress in {stalls} attempt(s). Raise time_minutes."
            )
        print("Stopped with work left. Requeueing.", file=sys.stderr)
        try:
            slurm.requeue(slurm_job() or "")
        except slurm.SlurmError as error:
            raise OmlError(f"time limit, and not requeued: {error}.") from error


def job_slots(order: JobOrder) -> list[hardware.Slot]:
    cores = min(order.cpus, hardware.usable_cores())
    try:
        return hardware.share_out(order.settings.device, order.workers, order.workers, cores)
    except InputError as error:
        raise OmlError(
            f"no GPU: the profile asks for one, but the job can't use it. {error} "
            "The site's modules go under the profile's setup."
        ) from error
