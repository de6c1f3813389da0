"""CIFAR-100 in its python or binary version, or as folders. A class is named by its label, `07`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.datasets.image_folder import list_class_folders
from oml_runner.io import packed
from oml_runner.io.catalog import Classes, DataFiles, Listing, Published
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.files import child
from oml_runner.io.folders import data_folder

_PUBLISHED = Published("CIFAR-100", images=60_000)
_FOLDERS = ("cifar100", "cifar-100", "cifar-100-python", "cifar-100-binary", "cifar-100-dataset")
_IMAGE_SHAPE = (3, 32, 32)
_RECORD_BYTES = 2 + 3 * 32 * 32


def find(places: DataPaths, *, required: bool) -> DataFiles | None:
    data = data_folder(places)
    files = _search(data, depth=2)
    if files is None and required:
        raise InputError(
            f"CIFAR-100 isn't in {data}, nor in a folder there called {' or '.join(_FOLDERS)}. "
            "Give --data a folder that holds train and test, as files or as folders of classes, "
            "or train.bin and test.bin. Unpack a .tar.gz first."
        )
    return files


def split(names: Sequence[str], train: int, validation: int) -> dict[str, list[int]]:
    if train + validation >= len(names):
        raise InputError(
            f"dataset.train_classes: with validation_classes, it leaves none of the {len(names)} "
            "classes for testing."
        )
    numbers, held = list(range(len(names))), train + validation
    return {"train": numbers[:train], "validation": numbers[train:held], "test": numbers[held:]}


def _search(folder: Path, depth: int) -> DataFiles | None:
    for name in _FOLDERS if depth else ():
        if (inner := child(folder, name)) and (files := _search(inner, depth - 1)):
            return files
    for ending, read in (("", _from_pickle), (".bin", _from_records)):
        train, test = (child(folder, name + ending) for name in ("train", "test"))
        if train and test:
            return _files([train, test], None if train.is_dir() else read)
    return None


def _files(parts: list[Path], read: Callable[[Path], Classes] | None) -> DataFiles:
    def list_classes() -> Listing:
        train, test = map(read or list_class_folders, parts)
        if stray := sorted(train.keys() ^ test.keys()):
            raise InputError(f"{parts[0].parent}: only one of train and test has {stray[0]!r}.")
        # The labels follow the alphabetical order of the names, which most folders have instead.
        names = sorted(train, key=lambda name: name.zfill(2) if name.isdigit() else name)
        return Listing.of_parts(
            *({f"{n:02}": part[name] for n, name in enumerate(names)} for part in (train, test))
        )

    return DataFiles("cifar100", parts, list_classes, _PUBLISHED)


def _from_pickle(path: Path) -> Classes:
    with packed.opened(path, "a pickle of CIFAR-100") as file:
        content = packed.unpickle(file)
        images = content["data"].reshape(-1, *_IMAGE_SHAPE).transpose(0, 2, 3, 1)
        return packed.by_class(path, images, (f"{label:02}" for label in content["fine_labels"]))


def _from_records(path: Path) -> Classes:

    with packed.opened(path, "CIFAR-100's binary version") as file:
        # Each record is a coarse label, a fine label and the pixels.
        records = np.frombuffer(file.read(), np.uint8).reshape(-1, _RECORD_BYTES)
        images = records[:, 2:].reshape(-1, *_IMAGE_SHAPE).transpose(0, 2, 3, 1)
        return packed.by_class(path, images, (f"{label:02}" for label in records[:, 1]))
