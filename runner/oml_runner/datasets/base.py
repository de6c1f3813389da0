"""What a data set tells planning, and how it becomes a problem to learn."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, NamedTuple

from oml_runner.core.kind import Facts, Kind
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.datasets.problem import Problem
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.layers.base import TensorSpec

FIVE_SHOT_STREAMS: dict[str, object] = {
    "learned": [5, 10, 20, 50, 100],
    "train_samples": 5,
    "streams_per_count": False,
}
"""The defaults of `[evaluation]` on the data sets of Lee et al."""


class Dataset(Kind):
    protocol_defaults: ClassVar[dict[str, object]] = {}
    """The defaults of `[evaluation]` that differ on this data."""
    samples_noun: ClassVar[str] = "samples"
    validation_symmetries: ClassVar[int] = 1
    """Turned and mirrored images can make up for a shortage of validation classes."""

    kind: str

    def check(self, run: Facts) -> Iterable[Mistake]:
        """Yield what doesn't fit together, within this table or between it and the run."""
        return ()

    @property
    @abstractmethod
    def input_spec(self) -> TensorSpec: ...

    @property
    @abstractmethod
    def has_classes(self) -> bool:
        """False for regression."""

    @property
    def target_size(self) -> int | None:
        """The number of values in a target of regression, each with an output. None for classes."""
        return None if self.has_classes else 1

    @property
    def augments(self) -> bool:
        """Whether its settings ask for random changes to training samples."""
        return False

    @property
    def input_settings(self) -> dict[str, object]:
        """The settings that turn a cached sample into the network's input."""
        return {}

    @abstractmethod
    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        """Find and fingerprint the data. Unless it may `download`, the data may be `ABSENT`."""

    @property
    def stated_pool(self) -> TrainingPool | None:
        """What pretraining can draw from, if the settings alone tell."""
        return None

    def training_pool(self, sizes: list[int]) -> TrainingPool:
        """Return what pretraining can draw from classes of these sizes."""
        return TrainingPool(len(sizes), 1, min(sizes))

    def check_length(self, split: str, length: int) -> str | None:
        """Return why the settings allow no stream or episode of so many classes or functions."""
        return None

    def decode(self, paths: DataPaths) -> None:
        """Write the file that `describe` names, which is all that jobs read."""

    @abstractmethod
    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem: ...


class TrainingPool(NamedTuple):
    """What pretraining can draw from a data set."""

    real_classes: int
    symmetries: int
    smallest_class: int
    smallest_name: str = ""
