"""The data sets of images. `oml_runner.data` has the readers of their files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from oml_runner import data
from oml_runner.data import Places, Survey, image_folder, mini_imagenet, omniglot
from oml_runner.data.catalog import DataFiles
from oml_runner.kinds.datasets.base import FiniteDataset, TrainingPool
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.kinds.section import (
    Choices,
    Count,
    Natural,
    NonNegative,
    Positive,
    Section,
    Unhashed,
)

if TYPE_CHECKING:
    import torch

    from oml_runner.learning.problems.interface import Problem

SYMMETRIES = 8
"""A square's quarter turns and their mirror images."""

ImageSize = Annotated[int, Field(ge=1, le=1024)]


def _not_a_switch(value: object) -> object:
    # Even when strict, pydantic reads true as the literal 1, which here means "off".
    if isinstance(value, bool):
        raise ValueError("should be 1, 4 or 8, not true or false")
    return value


class Jitter(Section):
    """A random affine map of each pretraining image. Each part is uniform within its limit."""

    degrees: NonNegative = 0.0
    """Largest rotation."""
    shift: NonNegative = 0.0
    """Largest shift along each axis, as a fraction of the image's side."""
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Largest relative stretch along each axis."""
    shear: NonNegative = 0.0
    """Largest shear factor."""


class Images(FiniteDataset):
    """What all image data sets share."""

    samples_noun: ClassVar = "images"
    validation_symmetries: ClassVar = SYMMETRIES
    dark_ink: ClassVar[bool] = False
    """Whether the files have dark strokes on white, which are decoded as the high values."""

    image_size: ImageSize = 84
    """Side in pixels that images are resized to."""
    pixel_scale: Positive = 1.0
    """The value of a full pixel. The report leaves it at 255."""
    invert: bool = False
    """Swap light and dark. Omniglot's ink is the high value unless this is set."""
    images_per_class: Count | Literal["all"] = "all"
    """How many of each training class's images pretraining may use."""
    symmetries: Annotated[Literal[1, 4, 8], BeforeValidator(_not_a_switch)] = 1
    """Training classes per real class: 4 adds the quarter turns, 8 also their mirror images."""
    jitter: Jitter = Jitter()
    """Augmentation of pretraining images."""

    @property
    @abstractmethod
    def channels(self) -> int: ...

    @abstractmethod
    def find(self, places: Places, *, download: bool) -> DataFiles | None:
        """None means that the files are absent and `download` is False."""

    @abstractmethod
    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The class numbers of each split. They follow from the names, so splits share a cache."""

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec((self.channels, self.image_size, self.image_size))

    @property
    def has_classes(self) -> bool:
        return True

    def training_pool(self, sizes: list[int]) -> TrainingPool:
        limit = [] if self.images_per_class == "all" else [self.images_per_class]
        return TrainingPool(len(sizes), self.symmetries, min(sizes + limit))

    def survey(self, places: Places, *, download: bool) -> Survey | None:
        return data.survey(self, places, download=download)

    def decode(self, places: Places) -> None:
        data.decode(self, places)

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.learning.problems.images import ImageProblem

        assert decoded is not None
        return ImageProblem(self, data.load(self, decoded), device)


class Omniglot(Images):
    """Split-Omniglot: 964 background classes for pretraining, 659 others for the streams."""

    dark_ink: ClassVar = True

    kind: Literal["omniglot"]
    validation_alphabets: Natural = 4
    """Background alphabets held out of pretraining, evenly spaced in name order."""

    @property
    def channels(self) -> int:
        return 1

    def find(self, places: Places, *, download: bool) -> DataFiles | None:
        return omniglot.find(places, download=download)

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        return omniglot.split(names, self.validation_alphabets)


class ImageFolder(Images):
    """Your own images, as a folder per class."""

    kind: Literal["image_folder"]
    folder: Annotated[str, Unhashed]
    """The folder of class folders: absolute, or relative to the spec or to `--data`."""
    colour: bool = True
    """Read images as RGB. Otherwise they are turned to grey."""
    train: Choices[str]
    """Class folders for pretraining, as names or patterns such as `"cat_*"`."""
    validation: list[str] = Field(default=[])
    """Class folders for choosing rates and grid points."""
    test: Choices[str]
    """Class folders for the reported streams."""

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def find(self, places: Places, *, download: bool) -> DataFiles:
        return image_folder.find(self.folder, places)

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        patterns = {"train": self.train, "validation": self.validation, "test": self.test}
        return image_folder.split(names, patterns)


class MiniImageNet(Images):
    """Split-mini-ImageNet, read from `--data`: 64 training, 16 validation and 20 test classes."""

    kind: Literal["mini_imagenet"]

    @property
    def channels(self) -> int:
        return 3

    def find(self, places: Places, *, download: bool) -> DataFiles | None:
        return mini_imagenet.find(places, required=download)

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        return mini_imagenet.split(names)
