"""MNIST, as the four IDX files of its makers. A class is named by its digit."""

import gzip
import math
import struct
from pathlib import Path
from typing import Any, ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.datasets.images import Images, ImageSize
from oml_runner.io import packed
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.dataset_info import ABSENT, DatasetInfo
from oml_runner.io.files import MAX_UNPACKED_BYTES, Classes, check_limit, children
from oml_runner.io.published import Download, Published

OFFICIAL_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
MD5S = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
_SIZES = [6903, 7877, 6990, 7141, 6824, 6313, 6876, 7293, 6825, 6958]
_TRAINING_SIZES = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]
_GZIP_MARK = b"\x1f\x8b"
_IDX_OF_BYTES = 0x800
"""An IDX file of bytes starts with this number plus that of its dimensions."""


def _files_in(folder: Path) -> DataFiles | None:
    def spellings(name: str) -> tuple[str, ...]:
        # Some copies give the unpacked file's usual name to a folder, so that one comes last.
        dotted = name.replace("-idx", ".idx")
        return name, dotted, dotted.removesuffix(".gz"), name.removesuffix(".gz")

    files, missing = children(folder, map(spellings, MD5S))
    if files and missing:
        raise InputError(f"{folder}: lacks {missing}. Copy it again, or remove the other files.")

    def listing() -> Listing:
        return Listing.of_parts(_classes(*files[:2]), _classes(*files[2:]), folder)

    return DataFiles("idx", files, listing) if files else None


class Mnist(Images):
    """Split-MNIST: all ten digits are streamed, with the official training and test images."""

    published: ClassVar = Published(
        "MNIST",
        sum(_SIZES),
        ("mnist", "raw"),
        _files_in,
        Download(OFFICIAL_URL, "OML_MNIST_URL", MD5S),
        fingerprint="71bcf961dc3fe037",
    )
    info_if_absent: ClassVar = DatasetInfo(
        ABSENT,
        {"train": [], "validation": [], "test": _SIZES},
        class_names={"test": list("0123456789")},
        training_sizes={"test": _TRAINING_SIZES},
    )
    is_grey: ClassVar = True
    protocol_defaults: ClassVar = {
        "class_order": "first",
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


def _classes(images_file: Path, labels_file: Path) -> Classes:
    images, labels = _read_idx(images_file, "images", 3), _read_idx(labels_file, "labels", 1)
    if len(images) != len(labels):
        found = f"has {len(labels):,} labels for the {len(images):,} images of {images_file.name}"
        raise InputError(f"{labels_file}: {found}. Copy or download it again.")
    return dict(sorted(packed.by_class(images_file, images, map(str, labels.tolist())).items()))


def _read_idx(path: Path, content: str, dimensions: int) -> Any:
    with packed.opened(path, f"an IDX file of {content}") as stored:
        # Browsers unpack a download and keep its name, so only the first bytes tell.
        is_zipped = stored.read(len(_GZIP_MARK)) == _GZIP_MARK
        stored.seek(0)
        file = gzip.GzipFile(fileobj=stored) if is_zipped else stored
        mark, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
        if mark != _IDX_OF_BYTES + dimensions:
            raise ValueError(f"it starts with {mark:#010x}")
        check_limit(path, size := math.prod(shape), MAX_UNPACKED_BYTES, "bytes when unpacked")
        # Reading past the end makes gzip check its checksum, and shows any bytes too many.
        return np.frombuffer(file.read(size + 1), np.uint8).reshape(shape)
