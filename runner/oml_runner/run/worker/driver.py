"""Step a training or an evaluation to its end, with progress, checkpoints and resumption."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from oml_runner.core import torch_settings
from oml_runner.core.errors import DamagedFileError
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.training import Training
from oml_runner.io.atomic import discard_partials
from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.run_scope import RunScope
from oml_runner.run.worker.stopping import Stopped
from oml_runner.study.storage.status import Status, write_status

log = logging.getLogger("oml_runner")

_LOG_SECONDS = 30.0


@dataclass
class Driver:
    work: Training | OnlineEvaluation
    checkpoint: Path
    scope: RunScope
    on_checkpoint: Callable[[], None] = lambda: None
    on_step: Callable[[], None] = lambda: None
    _settings: dict[str, Any] = field(default_factory=torch_settings.current)
    _earlier_seconds: float = 0.0
    _started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        """Time spent on the work, over all its attempts."""
        return self._earlier_seconds + time.monotonic() - self._started

    def run(self) -> None:
        report = partial(write_status, self.scope.store, self.scope.run.id)
        self._resume()
        self.scope.check_inputs()
        saved = reported = time.monotonic()
        warm: tuple[float, int] | None = None
        logged = -math.inf
        report(Status("running", *self.work.progress()))
        while not self.work.finished:
            if self.scope.stop:
                self._save()
                report(status := Status("stopped", *self.work.progress()))
                log.info("stopped at %s", status.progress())
                raise Stopped
            self.work.step()
            self.scope.check_inputs()
            self.on_step()
            now = time.monotonic()
            if now - saved >= self.scope.options.checkpoint_seconds:
                self._save()
                saved = time.monotonic()
            if now - reported >= self.scope.options.report_seconds:
                step, steps, loss = self.work.progress()
                # The pace counts from the first report, because the first steps are slow.
                since, first = warm = warm or (now, step)
                left = (now - since) / (step - first) * (steps - step) if step > first else None
                report(status := Status("running", step, steps, loss, left))
                reported = now
                if now - logged >= _LOG_SECONDS:
                    log.info(status.progress())
                    logged = now

    def _save(self) -> None:
        content = {
            "state": self.work.state_dict(),
            "seconds": self.seconds,
            "threads": torch.get_num_threads(),
            "settings": torch_settings.changed_since(self._settings),
        }
        checkpoints.save(self.checkpoint, content)
        self.on_checkpoint()

    def _resume(self) -> None:
        discard_partials(self.checkpoint)
        try:
            saved = checkpoints.load(self.checkpoint, ("state", "seconds", "threads"))
        except FileNotFoundError:
            return
        except DamagedFileError as error:
            log.warning("%s Starting again from the beginning.", error)
            return
        # The thread count decides how sums are rounded, so the run keeps the one it began with.
        torch.set_num_threads(saved["threads"])
        torch_settings.apply(saved["settings"])
        self.work.load_state_dict(saved["state"])
        self._earlier_seconds = saved["seconds"]
        log.info("resumed at step %d", self.work.progress()[0])
