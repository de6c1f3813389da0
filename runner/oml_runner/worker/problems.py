"""Build the problem that a run works on."""

from pathlib import Path

import torch

from oml_runner.kinds.configs import PretrainingConfig
from oml_runner.kinds.datasets.base import Dataset
from oml_runner.learning.problems.interface import Problem, Recall
from oml_runner.worker.feature_cache import FeatureCache
from oml_runner.worker.stopping import StopRequest


def build_problem(
    config: PretrainingConfig,
    dataset: Dataset,
    decoded: Path | None,
    device: torch.device,
    recall: Recall | None = None,
    stop: StopRequest | None = None,
) -> Problem:
    """`recall` stands in for the cache of a fixed first layer's outputs."""
    model, seed = config.model, config.seed
    problem, first = dataset.build(decoded, seed, device), model.encoder[0]
    if first.is_fixed and decoded and not model.gate:
        layer = first.build(problem.input_spec, model.init, (seed, "weights", "fixed"))
        problem.encode_once(layer, recall or FeatureCache.of(first, dataset, decoded, stop).recall)
    return problem
