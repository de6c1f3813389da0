"""What the rest of the runner knows of a data set."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from oml_runner.io.repeated_samples import Samples

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class DataPaths:
    """Where data sets are looked for."""

    data: Path | None = None
    """`--data` or `$OML_DATA`. None means the user's cache folder."""
    spec_folder: Path = Path()


@dataclass(frozen=True)
class DatasetInfo:
    """What planning needs, found without decoding any image."""

    fingerprint: str
    """A hash of the classes and their samples, whatever their packaging."""
    class_sizes: dict[str, list[int]]
    """For each split, the number of samples in each class or function."""
    decoded: Path | None
    """Where the decoded samples are cached, or will be. Absolute. None if they are generated."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """In the order of `class_sizes`."""
    training_sizes: dict[str, list[int]] = field(default_factory=dict)
    """Like `class_sizes`, for the training part of an official split. Empty without one."""
    samples: Samples | None = None
    """None if they are generated, and so never repeat."""

    def smallest_class(self, split: str) -> str:
        sizes = self.class_sizes[split]
        return self.class_names[split][sizes.index(min(sizes))]


@dataclass(frozen=True)
class ImageSet:
    images: NDArray[np.uint8]
    """[image, channel, row, column], class after class."""
    starts: NDArray[np.int64]
    """[class]: the index of each class's first image."""
    sizes: NDArray[np.int64]
    """[class]: its number of images."""
    splits: dict[str, NDArray[np.int64]]
    """The class numbers of each split, ascending."""
    training_sizes: NDArray[np.int64] | None = None
    """[class]: under an official split, how many of its first images are training images."""
    samples: Samples | None = None
