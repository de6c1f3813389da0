"""Attempt a run under its lock and into its log, and record any failure."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from oml_runner.run.worker.driver import log
from oml_runner.run.worker.failures import cause
from oml_runner.run.worker.stopping import Stopped, StopRequest
from oml_runner.study.planning.work import EvaluationRun, PretrainingRun
from oml_runner.study.storage.status import Status, clear_status, write_status
from oml_runner.study.storage.store import Store


def attempt(
    store: Store, stop: StopRequest, run: PretrainingRun | EvaluationRun, ensure: Callable[[], None]
) -> bool:
    """Call `ensure`, and return whether it succeeded."""
    with _logging_to(store.log(run.id)):
        try:
            with _owning(store, stop, run.id):
                ensure()
                clear_status(store, run.id)
        except (Exception, SystemExit) as error:
            write_status(store, run.id, Status("failed", cause=cause(error)))
            with suppress(OSError):  # On a full disk the log may not even open.
                log.exception("%s failed", run.label)
            return False
    return True


@contextmanager
def _owning(store: Store, stop: StopRequest, run_id: str) -> Iterator[None]:
    """Hold the run's lock, waiting for any process that is making the same run."""
    lock = filelock.FileLock(store.lock(run_id))
    waited = False
    while not lock.is_locked:
        if stop:
            raise Stopped
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            if not waited:
                log.info("waiting for the process that is already making this run")
            waited = True
    try:
        yield
    finally:
        lock.release()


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
