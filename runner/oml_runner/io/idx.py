"""The four IDX files that MNIST and Fashion-MNIST each come as, under the same names."""

import gzip
import math
import struct
from pathlib import Path
from typing import Any

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.io import packed
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.files import MAX_UNPACKED_BYTES, Classes, check_limit, children

TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"

_GZIP_MARK = b"\x1f\x8b"
_IDX_OF_BYTES = 0x800
"""An IDX file of bytes starts with this number plus that of its dimensions."""


def files_in(folder: Path) -> DataFiles | None:
    def spellings(name: str) -> tuple[str, ...]:
        # Some copies give the unpacked file's usual name to a folder, so that one comes last.
        dotted = name.replace("-idx", ".idx")
        return name, dotted, dotted.removesuffix(".gz"), name.removesuffix(".gz")

    names = TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS
    files, missing = children(folder, map(spellings, names))
    if files and missing:
        raise InputError(f"{folder}: lacks {missing}. Copy it again, or remove the other files.")

    def listing() -> Listing:
        return Listing.of_parts(_classes(*files[:2]), _classes(*files[2:]), folder)

    return DataFiles("idx", files, listing) if files else None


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
