"""Keep each run's own code apart from all that ran before it in this process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from oml_runner.core import torch_settings
from oml_runner.core.own.inputs import Inputs, forget_loose_modules, require_unchanged
from oml_runner.core.own.reference import SOURCE_KEY
from oml_runner.core.seeds import seed_globals
from oml_runner.datasets.user_function import CachedArrays, arrays_path
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.planning.work import PlannedRun, PretrainingRun, WorkerOptions
from oml_runner.study.storage.sources import Sources, source_ids
from oml_runner.study.storage.store import Store

Config = TypeVar("Config", bound=PretrainingConfig)


@dataclass
class RunScope:
    """Where a run is made, with its own imports and the watch on what they read and set."""

    run: PlannedRun
    pretraining: PretrainingRun
    """It is the run itself, or the one that the run evaluates."""
    options: WorkerOptions
    stop: StopRequest
    device: torch.device

    @property
    def store(self) -> Store:
        return Store(self.options.results)

    @contextmanager
    def entered(self, model: type[Config]) -> Iterator[Config]:
        """Import the run's own code and yield its config. The other methods serve this block."""
        table = stored_table(self.run, self.pretraining)
        self._planned = self.pretraining.inputs | self.run.inputs
        require_unchanged(self._planned)
        forget_loose_modules()
        seed_globals(table["seed"], "run")
        with closing(Sources(self.store)) as sources, torch_settings.restored() as self._usual:
            self._inputs = Inputs(map(sources.read, source_ids(table)))
            with self._inputs.watching():
                yield sources.parse(model, table)
            self.check_inputs()

    def check_inputs(self) -> None:
        """Raise if own code has read anything that the run's id doesn't stand for."""
        self._inputs.require_as_planned(self._planned)

    def changed_settings(self) -> set[str]:
        """Name torch's settings that own code changed. The grad mode changes no number."""
        return torch_settings.changed_since(self._usual).keys() - {"gradients"}


def stored_table(run: PlannedRun, pretraining: PretrainingRun) -> dict[str, Any]:
    """Return the run's config, with each own data set replaced by its cached arrays."""
    table = _with_cached_data(run.config, pretraining.decoded)
    if "evaluation" in table:
        return table | {"evaluation": _with_cached_data(table["evaluation"], run.decoded)}
    return table


def _with_cached_data(table: dict[str, Any], decoded: Path | None) -> dict[str, Any]:
    dataset = table.get("dataset") or {}
    if SOURCE_KEY in dataset and decoded and decoded.name.startswith(arrays_path("").stem):
        return table | {"dataset": CachedArrays(kind=dataset["kind"], file=decoded)}
    return table
