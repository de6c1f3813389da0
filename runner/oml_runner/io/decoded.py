"""The decoded images: a .npy array, followed in the same file by its classes as JSON.

NumPy ignores what follows an array. One file means one rename, so the two can never disagree.
"""

from __future__ import annotations

import errno
import functools
import json
import math
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from oml_runner.core.console.bars import progress
from oml_runner.core.lazy import NDArray, np
from oml_runner.io.cache import read_or_write, reading
from oml_runner.io.catalog import Catalog
from oml_runner.io.checksums import crc_up_to

_FIELDS = ("names", "sizes", "digests", "training_sizes")


def ensure_decoded(
    path: Path, catalog: Catalog, image_shape: tuple[int, ...], images: Iterable[NDArray[np.uint8]]
) -> None:
    """Write the `images` to `path`, unless it already holds them."""
    shape = (count := sum(catalog.sizes), *image_shape)

    def write(file: IO[bytes]) -> None:
        if (needed := math.prod(shape)) > (free := shutil.disk_usage(path.parent).free):
            raise OSError(errno.ENOSPC, f"they need {needed:,} bytes, and {free:,} are free")
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        with progress(f"Decoding {count:,} images at {shape[-1]} px", count) as advance:
            for image in images:
                file.write(image.tobytes())
                advance(1)
        fields = {key: getattr(catalog, key) for key in _FIELDS}
        checksum = _checksum(file, file.tell(), fields)
        file.write(json.dumps(fields | {"checksum": checksum}).encode())

    read_or_write(path, "decoded images", functools.partial(read_decoded, verify=True), write)


def read_decoded(path: Path, *, verify: bool = False) -> tuple[NDArray[np.uint8], Catalog]:
    """Map the images into memory, copy-on-write. Processes on one host share the pages."""
    with reading(path, "decoded images") as file:
        np.lib.format.read_magic(file)
        shape, _, _ = np.lib.format.read_array_header_1_0(file)
        images = np.memmap(file, np.uint8, mode="c", offset=file.tell(), shape=shape)
        end = file.seek(images.offset + images.size)
        fields = json.load(file)
        if verify and fields["checksum"] != _checksum(file, end, fields):
            raise ValueError("the checksum differs")
        return images, Catalog(*(fields[key] for key in _FIELDS))


def _checksum(file: IO[bytes], end: int, fields: dict[str, object]) -> int:
    """Return the CRC-32 of the classes' `fields`, and of the file up to `end`."""
    return crc_up_to(file, end, zlib.crc32(json.dumps([fields[key] for key in _FIELDS]).encode()))
