"""The sine regression of Lee et al. (2023): from one sampled wave to another."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.seeds import torch_generator
from oml_runner.core.settings import NonNegative, SetsTheTest
from oml_runner.datasets.base import FIVE_SHOT_STREAMS, Dataset, TrainingPool
from oml_runner.datasets.problem import (
    Batch,
    Drawn,
    Encode,
    EpisodeShape,
    FreshFeatures,
    Problem,
    Sampling,
)
from oml_runner.datasets.sine import FunctionCount
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.layers.base import TensorSpec

DURATION = 10.0
LOWEST_FREQUENCY = 0.1
LOWEST_AMPLITUDE = 0.5
"""A frequency and an amplitude are each uniform from their lowest value to 1 above it."""


class WavePairs(Dataset):
    """Lee et al.'s sine: regress a wave from a noisy one of the same frequency and amplitude."""

    has_classes: ClassVar = False
    protocol_defaults: ClassVar = FIVE_SHOT_STREAMS

    kind: Literal["wave_pairs"]
    points: Annotated[int, Field(ge=2, le=10_000), SetsTheTest] = 50
    """Points at which each wave is sampled, and so the number of inputs and of outputs."""
    noise: Annotated[NonNegative, SetsTheTest] = 0.1
    """Standard deviation of the Gaussian noise on each point of the input."""
    train_functions: FunctionCount = 100
    """Functions for pretraining on batches. Every episode and every stream draws new ones."""

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec((self.points,))

    @property
    def target_size(self) -> int:
        return self.points

    @property
    def stated_pool(self) -> TrainingPool:
        return TrainingPool(sys.maxsize, 1, smallest_class=sys.maxsize)

    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        return DatasetInfo("generated")

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        return WavePairsProblem(self, seed, device)


class WavePairsProblem(Problem):
    """A function is [2, point]: its input's wave and its target's, at an amplitude of 1."""

    def __init__(self, dataset: WavePairs, seed: int, device: torch.device) -> None:
        self.dataset, self.device, self.criterion = dataset, device, nn.SquaredError()
        self.input_spec = dataset.input_spec
        self.target_size = self.values_per_key = dataset.points
        generator = torch_generator(seed, "functions", "train")
        self._for_batches = self.new_functions(dataset.train_functions, generator).to(device)

    def pretraining_outputs(self, asked: int | str, *, per_function: bool) -> int:
        return self.dataset.points * (self.dataset.train_functions if per_function else 1)

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        count = self.dataset.train_functions
        chosen = torch.randint(count, (size,), generator=generator, device=self.device)
        return self.samples_of(self._for_batches[chosen], generator)._replace(functions=chosen)

    def episode(self, method: EpisodeShape, generator: torch.Generator) -> Batch:
        return self._episodes(1, method, generator)

    def episodes(self, method: EpisodeShape, generator: torch.Generator) -> Batch:
        return self._episodes(method.episodes_per_step, method, generator)

    def _episodes(self, count: int, method: EpisodeShape, generator: torch.Generator) -> Batch:
        functions = torch.unflatten(
            self.new_functions(count * method.tasks, generator), 0, (count, -1)
        )
        parts = (
            functions[:, :, None].expand(-1, -1, samples, -1, -1).flatten(1, 2)
            for samples in (method.shots, method.unseen_queries)
        )
        return self.samples_of(torch.cat(list(parts), 1).flatten(0, 1), generator)

    def draw(
        self, length: int, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Drawn, Drawn]:
        generator = torch_generator("waves", int(rng.integers(2**62)))
        functions = self.new_functions(length, generator)

        def drawn(samples: int) -> Drawn:
            inputs, targets, _ = self.samples_of(functions.repeat_interleave(samples, 0), generator)
            return Drawn(inputs, targets, np.full(length, samples))

        train, test = sampling.of_endless_samples()
        return drawn(train), drawn(test)

    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        return keys

    def features(self, encode: Encode, samples: int | None) -> FreshFeatures:
        return FreshFeatures(encode)

    def training_inputs(self, count: int) -> Tensor:
        generator = torch_generator("wave inputs")
        functions = self.new_functions(count, generator)
        return self.samples_of(functions, generator).inputs.to(self.device)

    def new_functions(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw functions, each from a frequency and two phases, on the generator's device."""
        draws = torch.rand(count, 3, 1, generator=generator, device=generator.device)
        times = torch.linspace(0, DURATION, self.dataset.points, device=draws.device)
        turns = (LOWEST_FREQUENCY + draws[:, :1]) * times + draws[:, 1:]
        return torch.sin(2 * math.pi * turns)

    def samples_of(self, functions: Tensor, generator: torch.Generator) -> Batch:
        """Draw one sample of each of these functions."""
        draws = torch.rand(len(functions), 1, generator=generator, device=functions.device)
        inputs, targets = ((LOWEST_AMPLITUDE + draws) * wave for wave in functions.unbind(1))
        noise = torch.empty_like(inputs).normal_(generator=generator)
        return Batch(inputs.add_(noise, alpha=self.dataset.noise), targets)
