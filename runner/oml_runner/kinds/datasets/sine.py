"""Incremental Sine Waves."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner.data import Places, Survey
from oml_runner.kinds.datasets.base import Dataset, TrainingPool
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.kinds.mistakes import Key, Mistake
from oml_runner.kinds.section import Positive, SetsTheTest, Tunable

if TYPE_CHECKING:
    import torch

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.problems.interface import Problem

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
    def bytes_per_streamed_sample(self) -> int:
        return 8 * self.input_spec.size + 32

    @property
    def input_settings(self) -> dict[str, object]:
        return {"id_scale": self.id_scale}

    @property
    def stated_pool(self) -> TrainingPool:
        return TrainingPool(min(self.ids, self.train_functions), 1, smallest_class=sys.maxsize)

    def check(self, run: RunConfig) -> Iterator[Mistake]:
        asked = {f"{d.table}.learned": (d.tasks, self.test_functions) for d in run.stream_demands()}
        asked["pretrain.tasks"] = (run.pretrain.distinct_tasks, self.train_functions)
        for key, (length, functions) in asked.items():
            if length > functions:
                yield Mistake.at(key, f"asks for {length} functions, but the split has {functions}")
            elif length > self.ids:
                yield Mistake.at(key, f"asks for {length} functions, but dataset.ids is {self.ids}")

    def array_sizes(self, run: RunConfig) -> dict[Key, int]:
        outputs = self.train_functions if run.pretrain.output_per_function else 1
        last_width = [run.features, *run.model.head_widths][-1]
        return {("dataset", "train_functions"): last_width * outputs}

    def survey(self, places: Places, *, download: bool) -> Survey:
        return Survey("generated", class_sizes={}, decoded=None)

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.learning.problems.sine import SineProblem

        return SineProblem(self, seed, device)
