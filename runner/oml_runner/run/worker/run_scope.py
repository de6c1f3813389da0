"""Keep each run's own code apart from all that ran before it in this process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from oml_runner.core import torch_settings
from oml_runner.core.own.inputs import Inputs, forget_loose_modules, require_unchanged
from oml_runner.core.own.reference import SOURCE_KEY
from oml_runner.core.seeds import seed_globals
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Problem
from oml_runner.datasets.user_function import CachedArrays, arrays_path
from oml_runner.run.worker.problems import build_problem, feature_cache
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.planning.work import EvaluationRun, PretrainingRun
from oml_runner.study.storage.sources import Sources, source_ids
from oml_runner.study.storage.store import Store

Config = TypeVar("Config", bound=PretrainingConfig)


@dataclass(frozen=True)
class RunScope:
    """One run's own imports, and the watch on what they read and set."""

    sources: Sources
    table: dict[str, Any]
    inputs: Inputs
    planned: Mapping[str, str]
    usual_settings: Mapping[str, Any]

    def parse(self, model: type[Config]) -> Config:
        return self.sources.parse(model, self.table)

    def changed_settings(self) -> dict[str, Any]:
        """Return torch's settings that own code changed. The grad mode changes no number."""
        changed = torch_settings.changed_since(self.usual_settings)
        return {name: value for name, value in changed.items() if name != "gradients"}

    def build_problem(
        self,
        config: PretrainingConfig,
        dataset: Dataset,
        decoded: Path | None,
        device: torch.device,
        stop: StopRequest,
    ) -> Problem:
        """Build the data. Features computed under own code's settings stay out of the cache."""

        def cached(name: str, compute: Callable[[], Tensor]) -> Tensor:
            assert decoded is not None
            cache = feature_cache(config.model.encoder[0], dataset, decoded, stop)
            is_usual = self.changed_settings().keys() <= {"threads"}  # Workers differ in these too.
            return cache(name, compute) if is_usual else compute()

        return build_problem(config, dataset, decoded, device, cached)

    def check_inputs(self) -> None:
        self.inputs.require_as_planned(self.planned)


@contextmanager
def run_scope(
    store: Store, pretraining: PretrainingRun, evaluation: EvaluationRun | None = None
) -> Iterator[RunScope]:
    """Enter the scope of the evaluation, or else that of the pretraining."""
    table = stored_table(pretraining, evaluation)
    planned = pretraining.inputs | (evaluation.inputs if evaluation else {})
    require_unchanged(planned)
    forget_loose_modules()
    seed_globals(table["seed"], "run")
    with Sources(store) as sources, torch_settings.restored() as usual:
        inputs = Inputs(map(sources.read, source_ids(table)))
        with inputs.watching():
            yield (entered := RunScope(sources, table, inputs, planned, usual))
        entered.check_inputs()


def stored_table(pretraining: PretrainingRun, evaluation: EvaluationRun | None) -> dict[str, Any]:
    """Return the run's config, with each own data set replaced by its cached arrays."""
    table = _with_cached_data((evaluation or pretraining).config, pretraining.decoded)
    if evaluation:
        return table | {"evaluation": _with_cached_data(table["evaluation"], evaluation.decoded)}
    return table


def _with_cached_data(table: dict[str, Any], decoded: Path | None) -> dict[str, Any]:
    dataset = table.get("dataset") or {}
    if SOURCE_KEY in dataset and decoded and decoded.name.startswith(arrays_path("").stem):
        return table | {"dataset": CachedArrays(kind=dataset["kind"], file=decoded)}
    return table
