"""A bounded pool of worker processes: the laptop's back end, and the inside of a SLURM job."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from oml_runner.core.errors import OmlError
from oml_runner.run.hardware import Slot, worker_environment
from oml_runner.study.planning.work import (
    STOP_SIGNALS,
    STOPPED_STATUS,
    Assignment,
    WorkerOptions,
    WorkUnit,
)
from oml_runner.study.storage.status import (
    KILLED,
    Status,
    clear_status,
    disk_failure,
    is_done,
    read_status,
    write_status,
)
from oml_runner.study.storage.store import Store

WORKER_MODULE = "oml_runner.run.worker"
_POLL_SECONDS = 0.1


@dataclass
class Outcome:
    failed: dict[str, str] = field(default_factory=dict)
    """The cause of each failure, by run id."""
    stopped_by: signal.Signals | None = None
    """The signal that ended the pool with work left, if one did."""


def run_pool(
    units: Sequence[WorkUnit],
    settings: WorkerOptions,
    slots: Sequence[Slot],
    watch: Callable[[list[WorkUnit]], None] = lambda active: None,
    earlier_signals: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Run each work unit in its own process, so that no failure or crash stops the others.

    On a stop signal the workers checkpoint and leave; a second Ctrl-C kills them.
    A full or read-only disk would fail every run, so it stops them all and is raised.
    `watch` is called several times a second with the work units that are running.
    `earlier_signals` is where the caller's handler puts those that come before the pool's is set.
    `variables` are added to the workers' environment.
    """
    pool = _Pool(deque(units), settings, slots, variables or {})
    with _handling(STOP_SIGNALS, pool.stop):
        for number in earlier_signals[:1]:
            pool.stop(number)
        try:
            while pool.active or (pool.waiting and not pool.signal):
                pool.fill()
                time.sleep(_POLL_SECONDS)
                pool.collect()
                watch([unit for unit, _ in pool.active.values()])
        except (OSError, OmlError):
            for _, process in pool.active.values():
                process.terminate()
            for _, process in pool.active.values():
                process.wait()
            raise
    return Outcome(pool.failed, pool.signal if pool.waiting else None)


@contextmanager
def _handling(signals: Sequence[signal.Signals], handler: Callable[[int], None]) -> Iterator[None]:
    previous = {}
    # Only the main thread may handle signals. From any other, the pool runs without.
    with suppress(ValueError):
        previous = {s: signal.signal(s, lambda number, _: handler(number)) for s in signals}
    try:
        yield
    finally:
        for number, original in previous.items():
            signal.signal(number, original)


@dataclass
class _Pool:
    waiting: deque[WorkUnit]
    settings: WorkerOptions
    slots: Sequence[Slot]
    variables: Mapping[str, str]

    def __post_init__(self) -> None:
        self.store = Store(self.settings.results)
        self.active: dict[int, tuple[WorkUnit, subprocess.Popen[bytes]]] = {}
        self.failed: dict[str, str] = {}
        self.signal: signal.Signals | None = None

    def stop(self, number: int) -> None:
        impatient = self.signal == number == signal.SIGINT
        self.signal = self.signal or signal.Signals(number)
        for _, process in self.active.values():
            process.send_signal(signal.SIGKILL if impatient else signal.SIGTERM)

    def fill(self) -> None:
        for index, slot in enumerate(self.slots):
            if index not in self.active and self.waiting and not self.signal:
                unit = self.waiting.popleft()
                self.active[index] = (unit, self._start(unit, slot))
                if self.signal:  # It came while the worker was starting.
                    self.active[index][1].terminate()

    def _start(self, unit: WorkUnit, slot: Slot) -> subprocess.Popen[bytes]:
        for run in unit.runs:
            if (status := read_status(self.store, run.id)) and status.state == "failed":
                clear_status(self.store, run.id)
        settings = slot.applied_to(self.settings)
        assignment = Assignment(unit=unit, settings=settings, parent=os.getpid())
        with self.store.log(unit.pretraining.id).open("ab") as log:
            process = subprocess.Popen(
                # -P keeps a user's own random.py or data.py from shadowing a module.
                [sys.executable, "-P", "-m", WORKER_MODULE],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**worker_environment(slot.threads), **self.variables},
            )
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(assignment.model_dump_json().encode())
        return process

    def collect(self) -> None:
        for index, (unit, process) in list(self.active.items()):
            if (exit_status := process.poll()) is not None:
                del self.active[index]
                self._settle(unit, exit_status)

    def _settle(self, unit: WorkUnit, exit_status: int) -> None:
        """Record the failures of a worker that has ended, and queue again what it didn't reach."""
        if exit_status > 0 and (error := disk_failure(self.store, [r.id for r in unit.runs])):
            raise error
        unreached = []
        for run in unit.runs:
            if is_done(self.store, run.id):
                continue
            status = read_status(self.store, run.id)
            if status and status.state == "failed":
                self.failed[run.id] = status.cause or "unknown cause"
            else:
                unreached.append(run.id)
        stopped = exit_status == STOPPED_STATUS or -exit_status in STOP_SIGNALS
        if stopped and not self.signal:
            # SLURM signals every process of a job, and a worker may have been first.
            time.sleep(_POLL_SECONDS)
        if unreached and not self.signal and unit.pretraining.id not in self.failed:
            crashed = unreached.pop(0)
            self.failed[crashed] = crash_cause(exit_status)
            write_status(self.store, crashed, Status("failed", cause=self.failed[crashed]))
        if unreached and unit.pretraining.id not in self.failed:
            rest = [run for run in unit.evaluations if run.id in unreached]
            self.waiting.appendleft(unit.with_evaluations(rest))


def crash_cause(exit_status: int) -> str:
    if exit_status == -signal.SIGKILL:
        return KILLED
    if exit_status < 0:
        return f"killed by {signal.Signals(-exit_status).name}"
    if exit_status == STOPPED_STATUS:
        return "stopped by a signal"
    return f"the worker exited with status {exit_status}; see the pretraining's log"
