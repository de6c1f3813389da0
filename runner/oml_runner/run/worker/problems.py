"""Build the problem that a run works on."""

from pathlib import Path

import torch

from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Cache, Problem
from oml_runner.study.configs import PretrainingConfig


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
