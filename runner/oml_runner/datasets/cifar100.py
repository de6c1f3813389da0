"""CIFAR-100 in its python or binary version, or as folders. A class is named by its label, `07`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.core.settings import Added, Natural, SetsTheTest
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io import packed
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.files import Classes, child, list_class_folders
from oml_runner.io.published import Published

_IMAGE_SHAPE = (3, 32, 32)
_RECORD_BYTES = 2 + 3 * 32 * 32


def _files_in(folder: Path) -> DataFiles | None:
    for ending, read in (("", _from_pickle), (".bin", _from_records)):
        train, test = (child(folder, name + ending) for name in ("train", "test"))
        if train and test:
            listing = partial(_listing, train, test, list_class_folders if train.is_dir() else read)
            return DataFiles("cifar100", [train, test], listing)
    return None


class Cifar100(Images):
    """Split-CIFAR-100, read from `--data`. The classes are split in the order of their labels."""

    published: ClassVar = Published(
        "CIFAR-100",
        60_000,
        ("cifar100", "cifar-100", "cifar-100-python", "cifar-100-binary", "cifar-100-dataset"),
        _files_in,
        "train and test, as files or as folders of classes, or train.bin and test.bin. "
        "Unpack a .tar.gz first",
    )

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
    def keeps_official_split(self) -> bool:
        return self.official_split

    def split(self, names: Sequence[str]) -> list[str]:
        tested = len(names) - self.train_classes - self.validation_classes
        if tested < 1:
            found = f"it leaves none of the {len(names)} classes for testing"
            raise InputError(f"dataset.train_classes: with validation_classes, {found}.")
        held = ["train"] * self.train_classes + ["validation"] * self.validation_classes
        return held + ["test"] * tested


def _listing(train: Path, test: Path, read: Callable[[Path], Classes]) -> Listing:
    # The labels follow the alphabetical order of the names, which most folders have instead.
    named = read(train)
    names = sorted(named, key=lambda name: name.zfill(2) if name.isdigit() else name)
    classes, sizes = Listing.of_parts({n: named[n] for n in names}, read(test), train.parent)
    return Listing({f"{n:02}": classes[name] for n, name in enumerate(names)}, sizes)


def _from_pickle(path: Path) -> Classes:
    with packed.opened(path, "a pickle of CIFAR-100") as file:
        content = packed.unpickle(file)
        images = content["data"].reshape(-1, *_IMAGE_SHAPE)
        return packed.by_class(path, images, (f"{label:02}" for label in content["fine_labels"]))


def _from_records(path: Path) -> Classes:
    with packed.opened(path, "CIFAR-100's binary version") as file:
        # Each record is a coarse label, a fine label and the pixels.
        records = np.frombuffer(file.read(), np.uint8).reshape(-1, _RECORD_BYTES)
        images = records[:, 2:].reshape(-1, *_IMAGE_SHAPE)
        return packed.by_class(path, images, (f"{label:02}" for label in records[:, 1]))
