"""Attempt each missing run of a work unit, under its lock and into its log."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import torch

from oml_runner.core.errors import NO_ROOM, OmlError, explain_os_error
from oml_runner.core.own.frames import describe
from oml_runner.engine.representation import Representation
from oml_runner.io.atomic import discard_partials, write_json
from oml_runner.nn import devices
from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.driver import log
from oml_runner.run.worker.evaluating import evaluate
from oml_runner.run.worker.events import EventFile
from oml_runner.run.worker.pretraining import pretrain
from oml_runner.run.worker.run_scope import RunScope
from oml_runner.run.worker.stopping import Stopped, StopRequest
from oml_runner.study.planning.work import STOPPED_STATUS, PlannedRun, WorkerOptions, WorkUnit
from oml_runner.study.storage import status
from oml_runner.study.storage.results import check_result, write_result
from oml_runner.study.storage.store import Store


class Worker:
    def __init__(
        self,
        unit: WorkUnit,
        options: WorkerOptions,
        stop: StopRequest,
        on_failure: Callable[[BaseException], None] = lambda error: None,
    ) -> None:
        """`on_failure` sees a run's exception before it is recorded."""
        self._unit, self._options, self._stop, self._on_failure = unit, options, stop, on_failure
        self._store = Store(options.results)
        self._shared: dict[object, Representation] = {}

    def run(self) -> int:
        """Make the runs and return the exit status. Each failure is recorded with its run."""
        try:
            if not self._attempt(self._unit.pretraining, self._ensure_weights):
                return 1
            succeeded = [self._attempt(run, self._ensure_result) for run in self._unit.evaluations]
        except Stopped:
            return STOPPED_STATUS
        return 0 if all(succeeded) else 1

    def _attempt(self, run: PlannedRun, ensure: Callable[[PlannedRun], None]) -> bool:
        """Call `ensure`, and return whether it succeeded."""
        torch.set_num_threads(self._options.threads)
        with _logging_to(self._store.log(run.id)):
            try:
                with self._locked(run):
                    ensure(run)
                    status.clear_status(self._store, run.id)
            except (Exception, SystemExit) as error:
                self._on_failure(error)
                failed = status.Status("failed", cause=cause(error))
                status.write_status(self._store, run.id, failed)
                with suppress(OSError):  # On a full disk the log may not even open.
                    log.exception("%s failed", run.label)
                return False
        return True

    def _locked(self, run: PlannedRun) -> AbstractContextManager[object]:
        """Take the run's lock, waiting for any process that is making the same run."""
        lock, timeouts = filelock.FileLock(self._store.lock(run.id)), itertools.count()
        while not self._stop:
            with suppress(filelock.Timeout):
                return lock.acquire(timeout=1)
            if next(timeouts) == 0:
                log.info("waiting for the process that is already making this run")
        raise Stopped

    def _scope(self, run: PlannedRun) -> RunScope:
        return RunScope(run, self._unit.pretraining, self._options, self._stop, self._device)

    @functools.cached_property
    def _device(self) -> torch.device:
        share, graphs = self._options.memory_share, self._options.graphs
        return devices.prepare(self._options.device, memory_share=share, graphs=graphs)

    @functools.cached_property
    def _weights(self) -> dict[str, Any]:
        path = self._store.weights(self._unit.pretraining.id)
        return checkpoints.load(path, ("network", "seconds", "samples_seen"))

    def _ensure_weights(self, run: PlannedRun) -> None:
        if _is_stored("Training it again.", lambda: self._weights):
            return
        (path := self._store.weights(run.id)).unlink(missing_ok=True)
        write_json(self._store.pretraining_config(run.id), run.config)
        earlier = self._earlier_weights()
        log.info("pretraining %s on %s", run.label, devices.name(self._device))
        weights = pretrain(self._scope(run), earlier)
        discard_partials(path)
        checkpoints.save(path, weights)
        self._store.pretraining_checkpoint(run.id).unlink(missing_ok=True)
        log.info("done in %.1f s", weights["seconds"])

    def _earlier_weights(self) -> dict[str, Any] | None:
        """Return the weights that this pretraining starts from, and train them if need be."""
        if not (earlier := self._unit.pretraining.start_run):
            return None
        unit = WorkUnit(pretraining=earlier, evaluations=[])
        maker = Worker(unit, self._options, self._stop, self._on_failure)
        if not maker._attempt(earlier, maker._ensure_weights):
            why = (last := status.read_status(self._store, earlier.id)) and last.cause
            raise OmlError(f"it starts from {earlier.label}, which failed: {why}")
        return maker._weights

    def _ensure_result(self, run: PlannedRun) -> None:
        if _is_stored("Evaluating it again.", check_result, self._store.result(run.id)):
            return
        log.info("evaluating %s on %s", run.label, devices.name(self._device))
        result = evaluate(self._scope(run), self._weights, self._shared)
        discard_partials(self._store.result(run.id))
        write_result(self._store, run.id, result)
        self._store.evaluation_checkpoint(run.id).unlink(missing_ok=True)
        EventFile(self._options.events, run).write_scores(result.arrays)
        log.info("done in %.1f s", result.attributes["wall_seconds"])


def cause(error: BaseException) -> str:
    """Say in one line why a run failed."""
    if isinstance(error, OmlError):
        return str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return explain_os_error(error)
    line = describe(error)
    if "busy or unavailable" in line:
        return f"{line} A GPU in exclusive mode takes one worker: lower --jobs or tasks_per_job."
    return f"out of memory: {line}" if devices.out_of_memory(error) else line


def _is_stored(remedy: str, check: Callable[..., object], *arguments: object) -> bool:
    is_kept, error = status.examine(check, *arguments)
    if error and not is_kept:
        log.warning("%s %s", error, remedy)
    return is_kept


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
