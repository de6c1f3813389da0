"""Build the problem that a run works on, with a fixed first layer's outputs from the cache."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Cache, Problem
from oml_runner.io.cache import read_or_write, reading
from oml_runner.layers.base import Layer
from oml_runner.run.worker.stopping import Stopped, StopRequest
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.planning.identity import ID_LENGTH, canonical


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
    if first.is_fixed and decoded and not model.gate:
        layer = first.build(problem.input_spec, model.init, (seed, "weights", "fixed"))
        problem.encode_once(layer, cache)
    return problem


def feature_cache(layer: Layer, dataset: Dataset, decoded: Path, stop: StopRequest) -> Cache:
    """Return the cache that all runs share which have this layer on this data."""
    settings = json.dumps([canonical(layer), dataset.input_settings], sort_keys=True)
    digest = hashlib.sha256(settings.encode()).hexdigest()[:ID_LENGTH]
    folder = decoded.with_name(f"{decoded.stem}-features-{digest}")

    def read(path: Path) -> Tensor:
        with reading(path, "features") as file, np.load(file) as stored:
            return torch.from_numpy(stored["arr_0"])

    def get(name: str, compute: Callable[[], Tensor]) -> Tensor:
        def write(file: IO[bytes]) -> None:
            if stop:  # A run's first step may encode a whole data set, which is too long to wait.
                raise Stopped
            np.savez(file, compute().cpu().numpy())

        return read_or_write(folder / f"{name}.npz", "features", read, write, is_large=False)

    return get
