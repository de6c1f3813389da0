"""Keep each run's own code apart from all that ran before it in this process."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from oml_runner.core import torch_settings
from oml_runner.core.errors import InputError
from oml_runner.core.own.inputs import Inputs, forget_loose_modules, require_unchanged
from oml_runner.core.own.reference import SOURCE_KEY
from oml_runner.core.seeds import seed_globals
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Problem
from oml_runner.datasets.user_function import CachedArrays
from oml_runner.io import array_cache
from oml_runner.layers.backbone import Backbone
from oml_runner.run.worker.feature_cache import FeatureCache
from oml_runner.run.worker.problems import build_problem
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.configs import PretrainingConfig, RunConfig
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
    planned: Mapping[str, str] | None
    usual_settings: Mapping[str, Any]

    def parse(self, model: type[Config]) -> Config:
        config = self.sources.parse(model, self.table)
        if self.planned is None:  # Only the first release recorded no inputs.
            _require_same_meaning(config)
        return config

    def changed_settings(self) -> dict[str, Any]:
        """The grad mode doesn't count, because it changes no number."""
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
        """Features that are computed under own code's settings stay out of the shared cache."""

        def recall(name: str, compute: Callable[[], Tensor]) -> Tensor:
            assert decoded is not None
            cache = FeatureCache.of(config.model.encoder[0], dataset, decoded, stop)
            is_usual = self.changed_settings().keys() <= {"threads"}  # Workers differ in these too.
            return cache.get(name, compute) if is_usual else compute()

        return build_problem(config, dataset, decoded, device, recall)

    def check_inputs(self) -> None:
        if self.planned is not None:
            self.inputs.require_as_planned(self.planned)


def _require_same_meaning(config: PretrainingConfig) -> None:
    """Refuse a run of the first release whose id no longer stands for what it would compute."""
    has_backbone = any(isinstance(k, Backbone) for k in [*config.model.encoder, *config.model.gate])
    if has_backbone or (isinstance(config, RunConfig) and config.evaluation.widen):
        changed = "a backbone's features" if has_backbone else "the widening of candidates"
        raise InputError(
            f"this run was submitted before {changed} changed, so its results may not be those "
            "that its id stands for. Run its spec again"
        )


@contextmanager
def run_scope(
    store: Store, pretraining: PretrainingRun, evaluation: EvaluationRun | None = None
) -> Iterator[RunScope]:
    """Enter the scope of the evaluation, or else that of the pretraining."""
    table, planned = stored_table(pretraining, evaluation), pretraining.inputs
    if planned is not None and evaluation:
        planned = planned | (evaluation.inputs or {})
    require_unchanged(planned or {})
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
    if SOURCE_KEY in dataset and decoded and decoded.name.startswith(array_cache.path_of("").stem):
        return table | {"dataset": CachedArrays(kind=dataset["kind"], file=decoded)}
    return table
