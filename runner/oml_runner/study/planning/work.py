"""The unit of work, on a laptop and on a cluster alike. It travels to its worker as JSON."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from oml_runner.core.settings import Settings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
"""Ctrl-C, SLURM's preemption or cancellation, and its warning before the time limit."""
STOPPED_STATUS = 75
"""A worker's exit status when it has checkpointed and left on such a signal."""


class PlannedRun(Settings):
    """A pretraining or an evaluation. An evaluation's data is `evaluation.dataset`, if any."""

    id: str
    label: str
    config: dict[str, Any]
    """It is kept as JSON, so that only the worker has to import any own code that it names."""
    fingerprint: str | None = None
    decoded: Path | None = None
    """The cached samples, if its data set has any."""
    inputs: dict[str, str]
    """By path, the digest of each file and loose module that its own code reads."""


class PretrainingRun(PlannedRun):
    fingerprint: str
    start_run: "PretrainingRun | None" = None
    """The pretraining that its encoder starts from. Whichever worker needs it first makes it."""
    start_file: str | None = None
    """The digest of the file that its encoder starts from."""

    @property
    def generation(self) -> int:
        return self.start_run.generation + 1 if self.start_run else 0


class WorkUnit(Settings):
    """Make sure that a representation exists, then that these evaluations of it exist.

    A work unit is idempotent, so a requeue, a retry and a second study are all the same case.
    """

    pretraining: PretrainingRun
    evaluations: list[PlannedRun]

    @property
    def runs(self) -> list[PlannedRun]:
        return [self.pretraining, *self.evaluations]

    def with_evaluations(self, evaluations: list[PlannedRun]) -> "WorkUnit":
        return self.model_copy(update={"evaluations": evaluations})

    def apart(self) -> list["WorkUnit"]:
        """Return a unit for each evaluation if none has features to share, or else this one."""
        resets = {run.config["evaluation"]["reset"] for run in self.evaluations}
        if resets != {"network"}:
            return [self]
        return [self.with_evaluations([run]) for run in self.evaluations]


class WorkerOptions(Settings):
    """Where and how work units run. None of it is part of an id."""

    results: Path
    device: str = "auto"
    checkpoint_seconds: float = 60.0
    report_seconds: float = 1.0
    """Time between updates of a run's status file."""
    threads: int = 1
    memory_share: float = 1.0
    """The share of the GPU's memory."""
    graphs: bool = True
    commit: str = "unknown"
    """The code's commit when the work was planned."""
    events: Path | None = None
    """The study's folder for TensorBoard, if its events are wanted."""
    working_folder: Path | None = None
    """Where the study was started, and so where own code expects its relative paths to lead."""


class Assignment(Settings):
    unit: WorkUnit
    settings: WorkerOptions
    parent: int | None = None
    """A process whose end stops the worker, so that a killed pool leaves no orphans."""

    @classmethod
    def received(cls) -> Iterator[Self]:
        """Read an assignment from each line of standard input, and go to its working folder."""
        lines = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
        with lines, Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())  # Own code must not wait for input.
            for assignment in map(cls.model_validate_json, lines):
                with suppress(OSError):  # A node may not see it, and most runs don't need it.
                    os.chdir(assignment.settings.working_folder or ".")
                yield assignment
