"""The data sets of images. `oml_runner.io` has the readers of their files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from oml_runner.core.kind import Facts
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import (
    Added,
    Choices,
    Count,
    Natural,
    NonNegative,
    Positive,
    SetsTheTest,
    Settings,
    Tunable,
    Unhashed,
)
from oml_runner.datasets import cifar100, image_folder, mini_imagenet, npz, omniglot
from oml_runner.datasets import image_access as data
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.datasets.problem import Problem
from oml_runner.io.catalog import DataFiles
from oml_runner.io.dataset_info import DataPaths, DatasetInfo
from oml_runner.layers.base import TensorSpec

SYMMETRIES = 8
"""A square's quarter turns and their mirror images."""

ImageSize = Annotated[int, Field(ge=1, le=1024)]


def _not_a_switch(value: object) -> object:
    # Even when strict, pydantic reads true as the literal 1, which here means "off".
    if isinstance(value, bool):
        raise ValueError("should be 1, 4 or 8, not true or false")
    return value


class Jitter(Settings):
    """A random affine map of each pretraining image. Each part is uniform within its limit."""

    degrees: NonNegative = 0.0
    """Largest rotation."""
    shift: NonNegative = 0.0
    """Largest shift along each axis, as a fraction of the image's side."""
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Largest relative stretch along each axis."""
    shear: NonNegative = 0.0
    """Largest shear factor."""


class Images(Dataset):
    """What all image data sets share."""

    samples_noun: ClassVar = "images"
    validation_symmetries: ClassVar = SYMMETRIES
    dark_ink: ClassVar[bool] = False
    """Whether the files have dark strokes on white, which are decoded as the high values."""

    image_size: ImageSize = 84
    """Side in pixels that images are resized to."""
    pixel_scale: Annotated[Positive, Tunable] = 1.0
    """The value of a full pixel. The report leaves it at 255."""
    invert: Annotated[bool, Tunable] = False
    """Swap light and dark. Omniglot's ink is the high value unless this is set."""
    images_per_class: Count | Literal["all"] = "all"
    """How many of each training class's images pretraining may use."""
    symmetries: Annotated[Literal[1, 4, 8], BeforeValidator(_not_a_switch), Tunable] = 1
    """Training classes per real class: 4 adds the quarter turns, 8 also their mirror images."""
    jitter: Annotated[Jitter, Tunable] = Jitter()
    """Augmentation of pretraining images."""
    fit: Annotated[Literal["crop", "squash"], Added("crop"), Tunable] = "crop"
    """Make an image square by taking its centre, or by squashing all of it."""
    flip: Annotated[bool, Added(False), Tunable] = False
    """Mirror each pretraining image from left to right, half of the time."""
    crop_padding: Annotated[int, Field(ge=0, le=1024), Added(0), Tunable] = 0
    """Pad pretraining images with so many zeros on each side, and crop them at a random place."""
    mean: Annotated[list[float], Added([]), Tunable] = Field(default=[])
    """Subtracted from each channel of every image, after all of the above."""
    std: Annotated[list[Positive], Added([]), Tunable] = Field(default=[])
    """Then each channel is divided by this."""

    @property
    @abstractmethod
    def channels(self) -> int: ...

    @abstractmethod
    def find(self, places: DataPaths, *, download: bool) -> DataFiles | None:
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

    @property
    def keeps_official_split(self) -> bool:
        """Whether streams heed the files' own split into training and test images, if any."""
        return True

    @property
    def augments(self) -> bool:
        return bool(self.jitter != Jitter() or self.crop_padding or self.flip)

    @property
    def input_settings(self) -> dict[str, object]:
        return self.model_dump(include={"pixel_scale", "invert", "mean", "std"})

    def check(self, run: Facts) -> Iterator[Mistake]:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (0, self.channels):
                yield Mistake(
                    ("dataset", name), f"needs a value for each of {self.channels} channels"
                )

    def training_pool(self, sizes: list[int]) -> TrainingPool:
        limit = [] if self.images_per_class == "all" else [self.images_per_class]
        return TrainingPool(len(sizes), self.symmetries, min(sizes + limit))

    def survey(self, places: DataPaths, *, download: bool) -> DatasetInfo | None:
        return data.survey(self, places, download=download)

    def decode(self, places: DataPaths) -> None:
        data.decode(self, places)

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.datasets.image_problem import ImageProblem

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

    def find(self, places: DataPaths, *, download: bool) -> DataFiles | None:
        return omniglot.find(places, download=download)

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        return omniglot.split(names, self.validation_alphabets)


def _as_names(value: object) -> object:
    return [str(v) if type(v) is int else v for v in value] if isinstance(value, list) else value


class NamedClasses(Images):
    """A user's images, whose splits the spec lists."""

    colour: bool = True
    """Read images as RGB. Otherwise they are turned to grey."""
    train: Annotated[Choices[str], BeforeValidator(_as_names)]
    """Classes for pretraining, as names or patterns such as `"cat_*"`."""
    validation: Annotated[list[str], BeforeValidator(_as_names)] = Field(default=[])
    """Classes for choosing rates and grid points."""
    test: Annotated[Choices[str], BeforeValidator(_as_names), SetsTheTest]
    """Classes for the reported streams."""

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        patterns = {"train": self.train, "validation": self.validation, "test": self.test}
        return image_folder.split(names, patterns)


class ImageFolder(NamedClasses):
    """Your own images, as a folder per class."""

    kind: Literal["image_folder"]
    folder: Annotated[str, Unhashed]
    """The folder of class folders: absolute, or relative to the spec or to `--data`."""

    def find(self, places: DataPaths, *, download: bool) -> DataFiles:
        slashes = max(name.count("/") for name in (*self.train, *self.validation, *self.test))
        return image_folder.find(self.folder, places, depth=1 + slashes)


class Npz(NamedClasses):
    """Your own images and their labels, as two arrays of a `.npz` file."""

    kind: Literal["npz"]
    file: Annotated[str, Unhashed]
    """Absolute, or relative to the spec or to `--data`."""
    images: Annotated[str, Unhashed] = "images"
    """The name of the images' array."""
    labels: Annotated[str, Unhashed] = "labels"
    """The name of the labels' array."""

    def find(self, places: DataPaths, *, download: bool) -> DataFiles:
        return npz.find(self.file, self.images, self.labels, places)


class Cifar100(Images):
    """Split-CIFAR-100, read from `--data`. The classes are split in the order of their labels."""

    kind: Literal["cifar100"]
    image_size: ImageSize = 32
    """Side in pixels that images are resized to."""
    train_classes: Annotated[Natural, SetsTheTest] = 60
    """The first classes, for pretraining."""
    validation_classes: Annotated[Natural, SetsTheTest] = 10
    """The next ones, for choosing rates and grid points. The rest are for the reported streams."""
    official_split: Annotated[bool, Added(False), SetsTheTest] = True
    """Streams learn a class's 500 training images and test on its 100 others, not on any of 600."""

    @property
    def channels(self) -> int:
        return 3

    @property
    def keeps_official_split(self) -> bool:
        return self.official_split

    def find(self, places: DataPaths, *, download: bool) -> DataFiles | None:
        return cifar100.find(places, required=download)

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        return cifar100.split(names, self.train_classes, self.validation_classes)


class MiniImageNet(Images):
    """Split-mini-ImageNet, read from `--data`: 64 training, 16 validation and 20 test classes."""

    kind: Literal["mini_imagenet"]

    @property
    def channels(self) -> int:
        return 3

    def find(self, places: DataPaths, *, download: bool) -> DataFiles | None:
        return mini_imagenet.find(places, required=download)

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        return mini_imagenet.split(names)
