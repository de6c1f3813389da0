"""What the rest of the runner knows of an image data set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Places:
    """Where data sets are looked for."""

    data: Path | None = None
    """`--data` or `$OML_DATA`. None means the user's cache folder."""
    spec_folder: Path = Path()


@dataclass(frozen=True)
class Survey:
    """What planning needs, found without decoding any image."""

    fingerprint: str
    """A hash of the classes' names and images, whatever their packaging."""
    class_sizes: dict[str, list[int]]
    """For each split, the number of images in each class."""
    decoded: Path
    """Where the decoded images are cached, or will be. Absolute."""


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
