"""Find the processes of a local pool, and end them."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from oml_runner.run.jobs.ledger import POOL_VARIABLE, Ledger, Submission
from oml_runner.run.jobs.locks import is_held
from oml_runner.run.pool import WORKER_MODULE

_POLL_SECONDS = 0.1
_DYING_SECONDS = 5.0


class PoolProcesses:
    """The process that holds a pool's lock, and all that it started for its runs.

    The recorded pid may have passed to another program since, so it counts only while that process
    has the lock open. From then on, psutil signals no later process of the same pid.
    """

    def __init__(self, ledger: Ledger, submission: Submission) -> None:
        assert submission.process
        self._name, self._lock = submission.name, ledger.pool_lock(submission.name)
        self._owner = _with_file_open(submission.process.pid, self._lock)
        self._started: set[psutil.Process] = set()

    def started(self) -> list[psutil.Process]:
        """Return the running processes that carry the pool's name, even if their parent is gone."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(POOL_VARIABLE) == self._name:
                    self._started |= {process, *process.children(recursive=True)}
        return list(filter(_is_running, self._started))

    def is_within_reach(self) -> bool:
        return bool(self._owner or self.started())

    def ask_to_stop(self) -> None:
        """Ask the owner to start no further run, and to have its workers checkpoint."""
        owners = [self._owner] if self._owner else []
        _each(psutil.Process.terminate, owners)
        # A process that Ctrl-Z has suspended would never see the request.
        _each(psutil.Process.resume, [*owners, *self.started()])

    def is_working(self) -> bool:
        return any(map(_is_worker, self.started())) or is_held(self._lock)

    def kill_started(self) -> bool:
        """Kill what the pool started, and return whether nothing of it is left."""
        _each(psutil.Process.kill, left := self.started())
        return not (left or is_held(self._lock))

    def kill_owner(self) -> None:
        if self._owner and is_held(self._lock):
            with suppress(psutil.Error):
                self._started.update(self._owner.children(recursive=True))
                self._owner.kill()


def end_pools(pools: Sequence[PoolProcesses], grace_seconds: float) -> list[PoolProcesses]:
    """Stop the pools, kill them if they don't checkpoint in time, and return the survivors."""

    def all_gone() -> bool:
        return {pool.kill_started() for pool in pools} <= {True}

    for pool in pools:
        pool.ask_to_stop()
    _wait_until(lambda: not any(pool.is_working() for pool in pools), grace_seconds)
    # The owner may be a notebook, so it first gets the chance to return without its workers.
    if not _wait_until(all_gone, _DYING_SECONDS):
        for pool in pools:
            pool.kill_owner()
        _wait_until(all_gone, _DYING_SECONDS)
    return [pool for pool in pools if not pool.kill_started()]


def _with_file_open(pid: int, path: Path) -> psutil.Process | None:
    with suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        alike = (file.path for file in process.open_files() if Path(file.path).name == path.name)
        if any(map(path.samefile, alike)):
            return process
    return None


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return WORKER_MODULE in process.cmdline()
    return False


def _each(send: Callable[[psutil.Process], None], processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            send(process)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return is_met
