"""Incremental Sine Waves."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner.core.lazy import torch
from oml_runner.core.settings import Positive, SetsTheTest, Tunable
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.datasets.problem import Problem
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.layers.base import TensorSpec

FunctionCount = Annotated[int, Field(ge=1, le=10**6)]


class Sine(Dataset):
    """Incremental Sine Waves: regress A sin(z + phase) from z and the function's id."""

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
    def has_classes(self) -> bool:
        return False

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

    def survey(self, places: DataPaths, *, download: bool) -> DatasetInfo:
        return DatasetInfo("generated", class_sizes={}, decoded=None)

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.datasets.sine_problem import SineProblem

        return SineProblem(self, seed, device)
