"""Build the problem that a run works on, with a fixed first layer's outputs from the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Cache, Problem
from oml_runner.io.cache import read_or_write, reading
from oml_runner.run.worker.run_scope import RunScope
from oml_runner.run.worker.stopping import Stopped
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.planning.identity import canonical, content_id


def build_problem(
    config: PretrainingConfig,
    dataset: Dataset,
    decoded: Path | None,
    device: torch.device,
    cache: Cache,
) -> Problem:
    """Build the data set's problem. A fixed first layer's outputs come from `cache`."""
    model, seed = config.model, config.seed
    problem, first = dataset.build(decoded, seed, device), model.encoder[0]
    if first.is_fixed and decoded and not model.needs_raw_inputs:
        layer = first.build(problem.input_spec, model.init, (seed, "weights", "fixed"))
        problem.encode_once(layer, cache)
    return problem


def cached_problem(
    scope: RunScope, config: PretrainingConfig, dataset: Dataset, decoded: Path | None
) -> Problem:
    """Build the problem with the cache of all runs that have this first layer on this data."""

    def cached(name: str, compute: Callable[[], Tensor]) -> Tensor:
        def write(file: IO[bytes]) -> None:
            if scope.stop:  # A first step may encode a whole data set, which is too long to wait.
                raise Stopped
            np.savez(file, compute().cpu().numpy())

        # Features made under own code's settings aren't shared. Workers differ in threads anyway.
        if not decoded or scope.changed_settings() - {"threads"}:
            return compute()
        digest = content_id([canonical(config.model.encoder[0]), dataset.input_settings])
        path = decoded.with_name(f"{decoded.stem}-features-{digest}") / f"{name}.npz"
        return read_or_write(path, "features", _read_features, write, is_large=False)

    return build_problem(config, dataset, decoded, scope.device, cached)


def _read_features(path: Path) -> Tensor:
    with reading(path, "features") as file, np.load(file) as stored:
        return torch.from_numpy(stored["arr_0"])
