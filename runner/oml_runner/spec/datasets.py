"""The `[dataset]` table."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from oml_runner.kinds.section import (
    Choices,
    Count,
    Natural,
    NonNegative,
    Positive,
    Section,
    Unhashed,
)

SYMMETRIES = 8
"""A square's quarter turns and their mirror images."""

ImageSize = Annotated[int, Field(ge=1, le=1024)]
FunctionCount = Annotated[int, Field(ge=1, le=10**6)]


def _not_a_switch(value: object) -> object:
    # Even when strict, pydantic reads true as the literal 1, which here means "off".
    if isinstance(value, bool):
        raise ValueError("should be 1, 4 or 8, not true or false")
    return value


class Sine(Section):
    """Incremental Sine Waves: regress A sin(z + phase) from z and the function's id."""

    kind: Literal["sine"]
    train_functions: FunctionCount = 400
    """Functions for pretraining."""
    test_functions: FunctionCount = 500
    """Other functions for the reported streams. As many again serve for validation."""
    ids: FunctionCount = 10
    """Length of the one-hot id, and so the most functions that one stream can hold."""
    id_order: Literal["stream", "shuffled", "constant"] = "stream"
    """Ids follow the stream's order, are drawn at random, or are all the same (the report)."""
    id_scale: Positive = 1.0
    """The value of the one-hot's hot entry."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (1 + self.ids,)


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


class Images(Section):
    """What all image data sets share."""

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
    def channels(self) -> int:
        return 1

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.channels, self.image_size, self.image_size)


class Omniglot(Images):
    """Split-Omniglot: 964 background classes for pretraining, 659 others for the streams."""

    kind: Literal["omniglot"]
    validation_alphabets: Natural = 4
    """Background alphabets held out of pretraining, evenly spaced in name order."""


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


class MiniImageNet(Images):
    """Split-mini-ImageNet, read from `--data`: 64 training, 16 validation and 20 test classes."""

    kind: Literal["mini_imagenet"]

    @property
    def channels(self) -> int:
        return 3


ImageDataset = Omniglot | ImageFolder | MiniImageNet
Dataset = Annotated[Sine | ImageDataset, Field(discriminator="kind")]
