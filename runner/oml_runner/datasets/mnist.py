"""MNIST, as the four IDX files of its makers. A class is named by its digit."""

from __future__ import annotations

import gzip
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io import packed
from oml_runner.io.catalog import Classes, DataFiles, Listing, Published
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.files import child
from oml_runner.io.folders import data_folder

_FILES = [
    f"{part}-{held}-ubyte" for part in ("train", "t10k") for held in ("images-idx3", "labels-idx1")
]


class Mnist(Images):
    """Split-MNIST: all ten digits are streamed, with the official training and test images."""

    protocol_defaults: ClassVar = {
        "class_order": "index",
        "classes_per_task": 2,
        "train_samples": "all",
        "test_samples": "all",
        "batch_size": 10,
        "streams": 10,
        "tuning_streams": 2,
        "streams_per_count": False,
        "rate_per_count": False,
        "tune_on": "held_out_images",
    }

    kind: Literal["mnist"]
    image_size: ImageSize = 28
    """Side in pixels that images are resized to."""

    @property
    def channels(self) -> int:
        return 1

    def find(self, places: DataPaths, *, download: bool) -> DataFiles | None:
        data = data_folder(places)
        for folder in (child(data, "mnist") or data, data):
            if len(files := [f for n in _FILES if (f := child(folder, n, f"{n}.gz"))]) == 4:
                return DataFiles(
                    "mnist", files, lambda: _listing(files), Published("MNIST", 70_000)
                )
        if download:
            raise InputError(f"MNIST isn't in {data}.")
        return None

    def split(self, names: Sequence[str]) -> dict[str, list[int]]:
        return {"train": [], "validation": [], "test": list(range(len(names)))}


def _listing(files: list[Path]) -> Listing:
    return Listing.of_parts(_classes(*files[:2]), _classes(*files[2:]))


def _classes(images: Path, labels: Path) -> Classes:
    classes = packed.by_class(images, _read_idx(images, 3), map(str, _read_idx(labels, 1)))
    return dict(sorted(classes.items()))


def _read_idx(path: Path, dimensions: int) -> Any:
    with packed.opened(path, "an IDX file") as file:
        content = gzip.decompress(file.read()) if path.suffix == ".gz" else file.read()
        _, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
