"""The record of what was handed to SLURM or to a local pool: one folder for each submission."""

import json
import os
import pwd
import re
import secrets
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from oml_runner.core.errors import DamagedFileError
from oml_runner.core.settings import Settings
from oml_runner.io.atomic import write_bytes
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.run.jobs.locks import holding
from oml_runner.study.planning.work import WorkerOptions, WorkUnit
from oml_runner.study.storage import upgrades
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.trust import trust

_WAITING = "Waiting for another command that is submitting or cancelling in this results folder."
POOL_VARIABLE = "OML_POOL"
"""This variable holds a local pool's name, in every process that was started for its runs."""


def this_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


class JobOrder(Settings):
    """All that one job is to do, as it was when submitted."""

    units: list[WorkUnit]
    settings: WorkerOptions
    workers: int = 1
    cpus: int = 1
    stalled_requeues: int = 0
    limit_seconds: int = 0
    warning_seconds: int = 0

    @property
    def labels(self) -> dict[str, str]:
        """The label of each run, by id."""
        return {run.id: run.label for unit in self.units for run in unit.runs}


class Process(BaseModel):
    host: str
    pid: int


class Submission(BaseModel):
    """A job array, a single job, or a local pool."""

    name: str
    """A unique name for the folder, and for the jobs in SLURM."""
    created: float = Field(default_factory=time.time)
    jobs: list[dict[str, str]]
    """For each job, the ids of its runs, each with the id of its pretraining."""
    claims: dict[str, set[str]]
    """For each study, the runs that it expects of these jobs."""
    slurm_id: str | None = None
    """It is None until sbatch has answered, and for a local pool."""
    process: Process | None = None
    """The local pool."""
    entry_point: str = "oml_runner.run.slurm.job:run_job"
    """What the jobs call in their snapshot of the code."""
    results: Path
    """The folder that the jobs write to."""
    user: str = Field(default_factory=this_user)
    cluster: str | None = None
    """The cluster that sbatch was sent to or named. Until it answers, this may list several."""
    home: str | None = None
    """The cluster of the host that submitted."""

    def job_id(self, index: int) -> str | None:
        # submitit makes a single job of an array of one.
        return f"{self.slurm_id}_{index}" if self.slurm_id and self.jobs[1:] else self.slurm_id


def _json(record: BaseModel) -> dict[str, Any]:
    return {"format_version": upgrades.FORMAT_VERSION, **record.model_dump(mode="json")}


def new_name(study: str) -> str:
    return f"oml-{re.sub(r'[^A-Za-z0-9_-]', '_', study)[:40]}-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Ledger:
    store: Store

    def folder(self, name: str) -> Path:
        return self.store.jobs() / name

    def pool_lock(self, name: str) -> Path:
        return self.folder(name) / "pool.lock"

    def job_log(self, name: str, job_id: str) -> Path:
        return self.folder(name) / f"{job_id}_0_log.out"

    def _order(self, name: str, index: int) -> Path:
        return self.folder(name) / f"{index}.json"

    def _ending(self, name: str, index: int) -> Path:
        return self.folder(name) / f"{index}.ended"

    def locked(self) -> AbstractContextManager[int]:
        """Keep out other commands that would submit or cancel."""
        return holding(self.store.jobs() / "ledger.lock", _WAITING)

    def add(self, name: str, study: str, orders: Sequence[JobOrder], **origin: Any) -> Submission:
        """Record new jobs. `origin` is the submission's `process`, or its `cluster` and `home`."""
        jobs = [
            {run.id: unit.pretraining.id for unit in order.units for run in unit.runs}
            for order in orders
        ]
        claims = {study: {run_id for job in jobs for run_id in job}}
        results = self.store.root.absolute()
        added = Submission(name=name, jobs=jobs, claims=claims, results=results, **origin)
        with self.removing_if_unwritable(name):
            for index, order in enumerate(orders):
                write_checked_json(self._order(name, index), stored := _json(order), durable=False)
                trust(stored)
            self.save(added)
        return added

    @contextmanager
    def removing_if_unwritable(self, name: str) -> Iterator[None]:
        """Leave nothing of a submission whose files can't all be written."""
        try:
            yield
        except OSError:
            self.remove(name)
            raise

    def save(self, submission: Submission) -> None:
        write_checked_json(self.folder(submission.name) / "submission.json", _json(submission))

    def writes_here(self, submission: Submission) -> bool:
        """Return False in a folder that was copied or moved, whose jobs go on with the original."""
        try:
            return submission.results.samefile(self.store.root)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # Only a colleague may follow their own link to this folder.
            return True

    def remove(self, name: str) -> None:
        shutil.rmtree(self.folder(name), ignore_errors=True)

    def read(self) -> tuple[list[Submission], list[Path]]:
        """Return the submissions, oldest first, and the records that can't be read."""
        submissions, damaged = [], []
        for path in self.store.jobs().glob("*/submission.json"):
            try:
                with suppress(FileNotFoundError):
                    stored = upgrades.submission(read_checked_json(path), path)
                    # Files are written and deleted by this name, so it must be the folder's own.
                    if (submission := Submission.model_validate(stored)).name == path.parent.name:
                        submissions.append(submission)
            except (ValueError, DamagedFileError):
                damaged.append(path)
        return sorted(submissions, key=lambda submission: submission.created), damaged

    def read_order(self, name: str, index: int) -> JobOrder:
        path = self._order(name, index)
        try:
            stored = upgrades.order(read_checked_json(path), path)
            return JobOrder.model_validate_json(json.dumps(stored))
        except (ValueError, KeyError, TypeError, FileNotFoundError, DamagedFileError) as error:
            raise DamagedFileError(f"{path} is damaged. Run its spec again.") from error

    def write_ending(self, name: str, index: int, cause: str) -> None:
        """Note why a job ends with work left, which SLURM may not know and soon forgets."""
        with suppress(OSError):
            write_bytes(self._ending(name, index), cause.encode(), durable=False)

    def read_ending(self, name: str, index: int) -> str | None:
        with suppress(OSError):
            return self._ending(name, index).read_text(encoding="utf-8", errors="replace")
        return None

    def clear_ending(self, name: str, index: int) -> None:
        self._ending(name, index).unlink(missing_ok=True)

    @contextmanager
    def running_here(self, study: str, order: JobOrder) -> Iterator[dict[str, str]]:
        """List this process as a job, which is alive for as long as it holds its lock.

        Yield the variables by which `oml-jobs cancel` finds the processes that it starts.
        """
        name = new_name(study)
        with holding(self.pool_lock(name)):
            process = Process(host=socket.gethostname(), pid=os.getpid())
            self.add(name, study, [order], process=process)
            yield {POOL_VARIABLE: name}
        if all(is_done(self.store, run_id) for run_id in order.labels):
            self.remove(name)
