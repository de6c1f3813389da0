"""A bounded pool of worker processes: the laptop's back end, and the inside of a SLURM job."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from subprocess import PIPE, Popen

from oml_runner.core.errors import OmlError
from oml_runner.run.hardware import PYTHON, Slot, worker_environment
from oml_runner.run.jobs.ledger import JobOrder
from oml_runner.study.planning.work import STOP_SIGNALS, STOPPED_STATUS, Assignment, WorkUnit
from oml_runner.study.storage import status
from oml_runner.study.storage.store import Store

WORKER_MODULE = "oml_runner.run.worker"
_POLL_SECONDS = 0.1


class Pool:
    """Runs each work unit in its own process, so that no failure or crash stops the others.

    A smoke test's units take less time than torch's import, so there a worker that has done one
    without a failure gets the next.
    """

    def __init__(self, order: JobOrder, slots: Sequence[Slot], **variables: str) -> None:
        """Queue the order's work units. `variables` are added to the workers' environment."""
        self._options, self._slots, self._variables = order.settings, slots, variables
        self._store = Store(order.settings.results)
        self._waiting = deque(order.units)
        self._active: dict[int, tuple[WorkUnit, Popen[bytes]]] = {}
        self._signal: int | None = None
        self.failed: dict[str, str] = {}
        """The cause of each failure, by run id."""

    def run(
        self,
        watch: Callable[[list[WorkUnit]], None] = lambda active: None,
        earlier_signals: Sequence[int] = (),
    ) -> int | None:
        """Do the work, and return the signal that stopped it with work left, if one did.

        On a stop signal the workers checkpoint and leave; a second Ctrl-C kills them.
        A full or read-only disk would fail every run, so it stops them all and is raised.
        `watch` is called several times a second with the work units that are running.
        `earlier_signals` is where the caller's handler puts those that precede the pool's.
        """
        with ExitStack() as afterwards:
            # Only the main thread may handle signals. From any other, the pool runs without.
            with suppress(ValueError):
                for number in STOP_SIGNALS:
                    afterwards.callback(signal.signal, number, signal.signal(number, self._stop))
            if earlier_signals:
                self._stop(earlier_signals[0])
            try:
                while self._active or (self._waiting and not self._signal):
                    self._fill()
                    time.sleep(_POLL_SECONDS)
                    self._collect()
                    watch([unit for unit, _ in self._active.values()])
            except (OSError, OmlError):
                for _, process in self._active.values():
                    _dismiss(process)
                    process.terminate()
                    afterwards.callback(process.wait)
                raise
        return self._signal if self._waiting else None

    def _stop(self, number: int, _frame: object = None) -> None:
        impatient = self._signal == number == signal.SIGINT
        self._signal = self._signal or number
        for _, process in self._active.values():
            process.send_signal(signal.SIGKILL if impatient else signal.SIGTERM)

    def _fill(self) -> None:
        for index, slot in enumerate(self._slots):
            if index not in self._active and self._waiting and not self._signal:
                unit = self._waiting.popleft()
                self._active[index] = (unit, process := self._start(unit, slot))
                if self._signal:  # It came while the worker was starting.
                    process.terminate()

    def _start(self, unit: WorkUnit, slot: Slot) -> Popen[bytes]:
        env = worker_environment(slot.threads) | self._variables
        with self._store.log(unit.pretraining.id).open("ab") as log:
            process = Popen([*PYTHON, WORKER_MODULE], stdin=PIPE, stdout=log, stderr=log, env=env)
        self._assign(process, unit, slot)
        return process

    def _assign(self, process: Popen[bytes], unit: WorkUnit, slot: Slot) -> None:
        for run in unit.runs:
            if self._failure(run.id):
                status.clear_status(self._store, run.id)
        options = slot.applied_to(self._options)
        assignment = Assignment(unit=unit, settings=options, parent=os.getpid())
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(assignment.model_dump_json().encode() + b"\n")
            process.stdin.flush()
        if not (unit.pretraining.config.get("smoke") and self._waiting):
            _dismiss(process)

    def _failure(self, run_id: str) -> str | None:
        last = status.read_status(self._store, run_id)
        return (last.cause or "unknown cause") if last and last.state == "failed" else None

    def _collect(self) -> None:
        for index, (unit, process) in list(self._active.items()):
            if (exit_status := process.poll()) is not None:
                del self._active[index]
                _dismiss(process)
                self._settle(unit, exit_status)
            elif self._signal or not self._waiting:
                _dismiss(process)
            elif process.stdin and not process.stdin.closed and self._is_done(unit):
                self._active[index] = (further := self._waiting.popleft(), process)
                self._assign(process, further, self._slots[index])

    def _is_done(self, unit: WorkUnit) -> bool:
        return all(status.is_done(self._store, run.id) for run in reversed(unit.runs))

    def _settle(self, unit: WorkUnit, exit_status: int) -> None:
        """Record the failures of a worker that has ended, and queue again what it didn't reach."""
        run_ids = [run.id for run in unit.runs]
        if exit_status > 0 and (error := status.disk_failure(self._store, run_ids)):
            raise error
        left = [run_id for run_id in run_ids if not status.is_done(self._store, run_id)]
        failed = {run_id: cause for run_id in left if (cause := self._failure(run_id))}
        self.failed |= failed
        unreached = [run_id for run_id in left if run_id not in failed]
        if not self._signal and (exit_status == STOPPED_STATUS or -exit_status in STOP_SIGNALS):
            # SLURM signals every process of a job, and a worker may have been first.
            time.sleep(_POLL_SECONDS)
        if unreached and not self._signal and unit.pretraining.id not in self.failed:
            crashed = unreached.pop(0)
            self.failed[crashed] = cause = crash_cause(exit_status)
            status.write_status(self._store, crashed, status.Status("failed", cause=cause))
        if unreached and unit.pretraining.id not in self.failed:
            rest = [run for run in unit.evaluations if run.id in unreached]
            self._waiting.appendleft(unit.with_evaluations(rest))


def _dismiss(process: Popen[bytes]) -> None:
    """Tell a worker that no further work unit will come."""
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()


def crash_cause(exit_status: int) -> str:
    if exit_status == -signal.SIGKILL:
        return status.KILLED
    if exit_status < 0:
        return f"killed by {signal.Signals(-exit_status).name}"
    if exit_status == STOPPED_STATUS:
        return "stopped by a signal"
    return f"the worker exited with status {exit_status}; see the pretraining's log"
