"""Incremental Sine Waves."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.seeds import numpy_generator
from oml_runner.core.settings import Positive, SetsTheTest, Tunable
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.datasets.problem import (
    Batch,
    Drawn,
    Encode,
    EpisodeShape,
    FreshFeatures,
    Problem,
    Sampling,
)
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.layers.base import TensorSpec

AMPLITUDES = (0.1, 5.0)
PHASES = (0.0, math.pi)
Z_LIMIT = 5.0

FunctionCount = Annotated[int, Field(ge=1, le=10**6)]


class Sine(Dataset):
    """Incremental Sine Waves: regress A sin(z + phase) from z and the function's id."""

    has_classes: ClassVar = False
    protocol_defaults: ClassVar = {
        "learned": list(range(1, 11)),
        "train_samples": 320,
        "test_samples": 100,
        "batch_size": 8,
        "streams_per_count": False,
        "rate_per_count": False,
    }

    kind: Literal["sine"]
    train_functions: FunctionCount = 400
    """Functions for pretraining."""
    test_functions: Annotated[FunctionCount, SetsTheTest] = 500
    """Other functions for the reported streams. As many again serve for validation."""
    ids: FunctionCount = 10
    """Length of the one-hot id, and so the most functions that one stream can hold."""
    id_order: Literal["stream", "shuffled", "constant"] = "stream"
    """Ids follow the stream's order, are drawn at random, or are all the same (the report)."""
    id_scale: Annotated[Positive, Tunable] = 3.0
    """The value of the one-hot's hot entry."""

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec((1 + self.ids,))

    @property
    def input_settings(self) -> dict[str, object]:
        return {"id_scale": self.id_scale}

    @property
    def stated_pool(self) -> TrainingPool:
        return TrainingPool(min(self.ids, self.train_functions), 1, smallest_class=sys.maxsize)

    def check_length(self, split: str, length: int) -> str | None:
        functions = self.train_functions if split == "train" else self.test_functions
        if length > functions:
            return f"asks for {length} functions, but the split has {functions}"
        if length > self.ids:
            return f"asks for {length} functions, but dataset.ids is {self.ids}"
        return None

    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        return DatasetInfo("generated")

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        return SineProblem(self, seed, device)


class SineProblem(Problem):
    target_size = 1

    def __init__(self, dataset: Sine, seed: int, device: torch.device) -> None:
        self.dataset = dataset
        self.device = device
        self.criterion = nn.SquaredError()
        self.input_spec = dataset.input_spec
        self.values_per_key = self.input_spec.size
        self.functions = {
            "train": _draw_functions(seed, "train", dataset.train_functions).to(device),
            "validation": _draw_functions(seed, "validation", dataset.test_functions),
            "test": _draw_functions(seed, "test", dataset.test_functions),
        }

    def pretraining_outputs(self, asked: int | str, *, per_function: bool) -> int:
        return self.dataset.train_functions if per_function else 1

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        # Each training function has a fixed id and its own output.
        count = self.dataset.train_functions
        chosen = torch.randint(count, (size,), generator=generator, device=self.device)
        functions, ids = self.functions["train"][chosen], chosen % self.dataset.ids
        inputs, targets = self._points(functions, ids, self._draw_z((size, 1), generator))
        return Batch(inputs.squeeze(1), targets.squeeze(1), chosen)

    def episode(self, method: EpisodeShape, generator: torch.Generator) -> Batch:
        def pick(count: int) -> Tensor:
            return torch.randperm(count, generator=generator, device=self.device)[: method.tasks]

        functions = self.functions["train"][pick(self.dataset.train_functions)]
        shuffled = self.dataset.id_order == "shuffled"
        ids = pick(self.dataset.ids) if shuffled else torch.arange(method.tasks, device=self.device)
        z = self._draw_z((method.tasks, method.shots + method.unseen_queries), generator)

        def support_first(part: Tensor) -> Tensor:
            support, queries = part.tensor_split([method.shots], dim=1)
            return torch.cat([support.flatten(0, 1), queries.flatten(0, 1)])

        return Batch(*self._points(functions, ids, z)).map(support_first)

    def draw(
        self, length: int, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Drawn, Drawn]:
        chosen = torch.from_numpy(rng.permutation(self.dataset.test_functions)[:length])
        shuffled = torch.from_numpy(rng.permutation(self.dataset.ids)[:length])
        ids = shuffled if self.dataset.id_order == "shuffled" else torch.arange(length)
        functions = self.functions[sampling.split][chosen]

        def points(samples: int) -> Drawn:
            z = torch.from_numpy(rng.uniform(-Z_LIMIT, Z_LIMIT, (length, samples)))
            inputs, targets = self._points(functions, ids, z.to(functions.dtype))
            return Drawn(inputs.flatten(0, 1), targets.flatten(), np.full(length, samples))

        train, test = sampling.of_endless_samples()
        return points(train), points(test)

    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        return keys

    def features(self, encode: Encode, samples: int | None) -> FreshFeatures:
        return FreshFeatures(encode)

    def training_inputs(self, count: int) -> Tensor:
        z = torch.tensor(numpy_generator("sine inputs").uniform(-Z_LIMIT, Z_LIMIT, (count, 1)))
        ids = torch.arange(count) % self.dataset.ids
        return self._inputs(ids, z.to(torch.get_default_dtype())).squeeze(1).to(self.device)

    def _draw_z(self, shape: tuple[int, int], generator: torch.Generator) -> Tensor:
        z = torch.empty(shape, device=self.device)
        return z.uniform_(-Z_LIMIT, Z_LIMIT, generator=generator)

    def _points(self, functions: Tensor, ids: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return inputs [function, sample, 1 + ids] and targets [function, sample]."""
        amplitude, phase = functions[:, :1], functions[:, 1:]
        return self._inputs(ids, z), amplitude * torch.sin(z + phase)

    def _inputs(self, ids: Tensor, z: Tensor) -> Tensor:
        if self.dataset.id_order == "constant":
            ids = torch.zeros_like(ids)
        one_hot = z.new_zeros(len(z), self.dataset.ids)
        one_hot.scatter_(1, ids[:, None], self.dataset.id_scale)
        return torch.cat([z[..., None], one_hot[:, None].expand(-1, z.shape[1], -1)], 2)


def _draw_functions(seed: int, split: str, count: int) -> Tensor:
    """Return an amplitude and a phase for each of `count` functions."""
    low, high = zip(AMPLITUDES, PHASES, strict=True)
    drawn = numpy_generator(seed, "functions", split).uniform(low, high, (count, 2))
    return torch.tensor(drawn, dtype=torch.get_default_dtype())
