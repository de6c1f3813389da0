"""The decoded images: a .npy array, followed in the same file by its classes as JSON.

NumPy ignores what follows an array. One file means one rename, so the two can never disagree.
"""

from __future__ import annotations

import errno
import json
import math
import os
import shutil
import tokenize
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
import numpy as np
from numpy.typing import NDArray

from oml_runner.core.console.bars import progress
from oml_runner.core.console.messages import say
from oml_runner.core.errors import DamagedFileError
from oml_runner.io.catalog import Catalog, Classes, DataFiles, catalog_of, contents
from oml_runner.io.folders import unwritable_cache
from oml_runner.io.pixels import to_pixels

if TYPE_CHECKING:
    from oml_runner.datasets.images import Images
from oml_runner.io.atomic import discard_partials, replacing

_CHUNK_BYTES = 1 << 20
# NumPy parses a header as Python source, so it can fail in all the ways that this does.
_DAMAGE = (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError)


@dataclass(frozen=True)
class Index:
    names: list[str]
    sizes: list[int]
    checksum: int
    """CRC-32 of the array's header and pixels, and of the other fields."""
    digests: list[str] | None = None
    """The first release's files have none. Only its stored jobs still read those files."""
    training_sizes: list[int] | None = None


def ensure_decoded(path: Path, data_files: DataFiles, dataset: Images) -> None:
    if _is_sound(path):
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            # Another process may have held the lock to do the same.
            if _is_sound(path):
                return
            if path.exists():
                say(f"{path} is damaged, so it is decoded again.")
                path.unlink()
            discard_partials(path)
            _write(path, data_files.listing().classes, catalog_of(data_files), dataset)
    except OSError as error:
        raise unwritable_cache(path, "decoded images", error) from error


def read_decoded(path: Path) -> tuple[NDArray[np.uint8], Index]:
    """Map the images into memory, copy-on-write. Processes on one host share the pages."""
    try:
        images, index, _ = _read(path)
    except _DAMAGE as error:
        raise DamagedFileError(f"{path}: is damaged. Run the study again to repair it.") from error
    return images, index


def _read(path: Path) -> tuple[NDArray[np.uint8], Index, int]:
    """The images, their index, and the number of bytes before the index."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape, _, _ = np.lib.format.read_array_header_1_0(file)
        images = np.memmap(file, np.uint8, mode="c", offset=file.tell(), shape=shape)
        end = file.seek(images.offset + images.size, os.SEEK_SET)
        fields = {**json.load(file)}
        fields.pop("notes", None)  # The first release kept its warnings here.
        return images, Index(**fields), end


def _is_sound(path: Path) -> bool:
    try:
        _, index, end = _read(path)
        checksum = _checksum_of(index)
        with path.open("rb") as file:
            while chunk := file.read(min(_CHUNK_BYTES, end - file.tell())):
                checksum = zlib.crc32(chunk, checksum)
    except (OSError, *_DAMAGE):
        return False
    return checksum == index.checksum


def _checksum_of(described: Index | Catalog) -> int:
    fields = [described.names, described.sizes, described.digests, described.training_sizes]
    return zlib.crc32(json.dumps(fields).encode())


def _write(path: Path, classes: Classes, catalog: Catalog, dataset: Images) -> None:
    count, side = sum(catalog.sizes), dataset.image_size
    shape = (count, *dataset.input_spec.shape)
    if (needed := math.prod(shape)) > (free := shutil.disk_usage(path.parent).free):
        raise OSError(errno.ENOSPC, f"they need {needed:,} bytes, and {free:,} are free")
    with (
        progress(f"Decoding {count:,} images at {side} px", count) as advance,
        replacing(path) as temporary,
        temporary.open("w+b") as file,
    ):
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0)
        checksum = zlib.crc32(file.read(), _checksum_of(catalog))
        squash = dataset.fit == "squash"
        for image, content in contents(classes):
            pixels = to_pixels(image, content, dataset.channels, side, squash=squash)
            row = (255 - pixels if dataset.dark_ink else pixels).tobytes()
            file.write(row)
            checksum = zlib.crc32(row, checksum)
            advance(1)
        index = Index(
            catalog.names, catalog.sizes, checksum, catalog.digests, catalog.training_sizes
        )
        file.write(json.dumps(asdict(index)).encode())
