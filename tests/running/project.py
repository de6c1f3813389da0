"""A user's folder with a spec, run in this process or through the real command."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oml_runner.io.dataset_info import DataPaths
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.run.worker.worker import Worker
from oml_runner.study.planning.plan import make_plan
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.spec.study import expand
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.status import read_status
from oml_runner.study.storage.store import Store
from support.commands import TINY_SINE, run, write_spec

# For a stand-in or the real Omniglot.
TINY_IMAGES = """
dataset = { kind = "omniglot", image_size = 8, validation_alphabets = 2 }
model.encoder = [{ kind = "conv", channels = 4, stride = 2 }, { kind = "linear", width = 32 }]
pretrain.oml = { kind = "oml", steps = 5, remember = 2 }
online.sgd = { kind = "sgd", lr_candidates = [0.03, 0.003] }

[evaluation]
learned = [2, 4]
streams = 3
tuning_streams = 2
representation_samples = 20
"""


def on_one_core():
    """For `preexec_fn`. A worker with several threads crawls on a busy machine."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


class StopWhen(StopRequest):
    def __init__(self, condition):
        super().__init__()
        self._condition = condition

    def __bool__(self):
        return bool(self._condition())


@dataclass
class Project:
    folder: Path
    text: str = TINY_SINE
    name: str = "tiny"
    data: Path | None = None

    @property
    def store(self):
        return Store(self.folder / "results")

    @property
    def spec(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (path := self.folder / f"{self.name}.toml").exists():
            write_spec(self.folder, self.text, self.name)
        return path

    def plan(self, *overrides, only=(), smoke=False, prepare=False):
        study = expand(self.spec, overrides, smoke=smoke)
        return make_plan(
            study, self.store, DataPaths(self.data, self.folder), only, prepare=prepare
        )

    def ids(self, *overrides):
        """Of the first pretraining and its evaluations."""
        return [run.id for run in self.plan(*overrides).units[0].runs]

    def work(
        self, *overrides, stop_when=lambda: False, checkpoint_seconds=60.0, events=None, **options
    ):
        """Do what is missing in this process, and return each work unit's exit status."""
        plan = self.plan(*overrides, prepare=True, **options)
        self.store.write_manifest(plan.manifest)
        settings = WorkerOptions(
            results=self.store.root,
            device="cpu",
            checkpoint_seconds=checkpoint_seconds,
            events=events,
        )
        return [Worker(unit, settings, StopWhen(stop_when)).run() for unit in plan.missing()]

    def stop_midway(self, checkpoint, *overrides):
        """Work until a step of this run is done, as if Ctrl-C came then."""
        self.work(*overrides, stop_when=checkpoint.exists, checkpoint_seconds=0.0)
        assert checkpoint.exists()

    def arguments(self, *more):
        data = ["--data", self.data] if self.data else []
        return [self.spec, "--results", self.store.root, "--device", "cpu", *data, *more]

    def oml_run(self, *more, **options):
        return run("oml-run", *self.arguments(*more), **({"preexec_fn": on_one_core} | options))

    def cause(self, run_id):
        return read_status(self.store, run_id).cause

    def log(self, run_id):
        path = self.store.log(run_id)
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def numbers(self):
        """Every result and training curve, in a form that compares exactly."""
        found = {
            (path.stem, name): np.asarray(array).tobytes()
            for path in self.store.root.glob("runs/*.nc")
            for name, array in read_result(path).arrays.items()
        }
        assert found
        return found | {
            path.parent.name: path.read_text() for path in self.store.root.glob("*/*/history.json")
        }

    def stamps(self, pattern="**/*"):
        """What changes when a file is made or written again."""
        stats = {path: path.stat() for path in self.store.root.glob(pattern) if path.is_file()}
        return {path: (stat.st_ino, stat.st_mtime_ns) for path, stat in stats.items()}
