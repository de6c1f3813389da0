"""What an unfinished run last said about itself. Whether it is done, only its result can say."""

import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

from oml_runner.core.console.messages import duration
from oml_runner.core.errors import NO_ROOM_TO_WRITE, DamagedFileError, NewerFormatError, OmlError
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.study.storage.results import check_result
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.torch_files import check_archive

KILLED = "killed (SIGKILL), most often for being out of memory"


def slurm_job() -> str | None:
    """Return this process's job, spelt as `squeue -r` does."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


@dataclass(frozen=True)
class Status:
    state: Literal["running", "stopped", "failed"]
    step: int = 0
    steps: int = 0
    loss: float | None = None
    seconds_left: float | None = None
    cause: str | None = None
    """Why the run failed, in one line."""
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    slurm_job: str | None = field(default_factory=slurm_job)
    updated: float = field(default_factory=time.time)

    def progress(self) -> str:
        parts = [f"step {self.step:,}/{self.steps:,}"]
        if self.loss is not None:
            parts.append(f"loss {self.loss:.4g}")
        if self.seconds_left is not None:
            parts.append(f"{duration(self.seconds_left)} left")
        return ", ".join(parts)


def examine(check: Callable[..., object], *arguments: object) -> tuple[bool, OmlError | None]:
    """Return whether to keep a file, and why it can't be read. One of a later release is kept."""
    try:
        check(*arguments)
    except FileNotFoundError:
        return False, None
    except (DamagedFileError, NewerFormatError) as error:
        return isinstance(error, NewerFormatError), error
    return True, None


def is_done(store: Store, run_id: str, *, verify: bool = False) -> bool:
    """Return whether the run has its weights or its result. `verify` reads all of the weights."""
    if store.has_weights(run_id):
        return not verify or examine(check_archive, store.weights(run_id))[0]
    return examine(check_result, store.result(run_id))[0]


def write_status(store: Store, run_id: str, status: Status) -> None:
    # A full disk must not hide the failure that is being reported.
    with suppress(OSError):
        write_checked_json(store.status(run_id), asdict(status), durable=False)


def read_status(store: Store, run_id: str) -> Status | None:
    try:
        stored = read_checked_json(store.status(run_id))
        return Status(**{f.name: stored[f.name] for f in fields(Status) if f.name in stored})
    except (OSError, DamagedFileError, TypeError):
        return None


def disk_failure(store: Store, run_ids: Iterable[str]) -> OmlError | None:
    """Return the error to end with if these runs failed for a full or read-only disk."""
    for status in filter(None, (read_status(store, run_id) for run_id in run_ids)):
        if status.cause and NO_ROOM_TO_WRITE in status.cause:
            return OmlError(status.cause)
    try:
        store.check_writable()  # There may have been no space for the status either.
    except OmlError as error:
        return OmlError(str(error))
    return None


def clear_status(store: Store, run_id: str) -> None:
    store.status(run_id).unlink(missing_ok=True)
