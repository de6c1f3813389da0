"""What rotation and completion share: each of Omniglot's characters is a function to regress."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Natural
from oml_runner.datasets.base import FIVE_SHOT_STREAMS, Dataset
from oml_runner.datasets.images import ImageSize
from oml_runner.datasets.omniglot import Omniglot
from oml_runner.io.arrays import ArraySet
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.io.repeated_samples import Samples


class OmniglotRegression(Dataset):
    """It has Omniglot's files, splits and digests, so an image that either has seen is known."""

    has_classes: ClassVar = False
    protocol_defaults: ClassVar = FIVE_SHOT_STREAMS
    samples_noun: ClassVar = "images"

    image_size: ImageSize = 32
    """Side in pixels that images are resized to."""
    validation_alphabets: Natural = 4
    """Background alphabets held out of pretraining, evenly spaced in name order."""

    @property
    def _omniglot(self) -> Omniglot:
        shared = self.model_dump(include={"image_size", "validation_alphabets"})
        return Omniglot(kind="omniglot", **shared)

    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        return self._omniglot.describe(paths, download=download)

    def decode(self, paths: DataPaths) -> None:
        self._omniglot.decode(paths)

    def load(self, decoded: Path | None) -> tuple[ArraySet, Samples | None]:
        assert decoded is not None
        return self._omniglot.load(decoded)


def centred(pixels: Tensor) -> Tensor:
    """Map pixels from 0 to 255 onto -1 for paper and 1 for ink."""
    return pixels.to(torch.get_default_dtype()) / 127.5 - 1
