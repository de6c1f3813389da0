"""The decoded images: a .npy array, followed in the same file by its classes as JSON.

NumPy ignores what follows an array. One file means one rename, so the two can never disagree.
"""

from __future__ import annotations

import errno
import json
import math
import shutil
import tokenize
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from oml_runner.core.console.bars import progress
from oml_runner.core.console.messages import say
from oml_runner.core.errors import OmlError
from oml_runner.core.lazy import np
from oml_runner.io.atomic import discard_partials, replacing
from oml_runner.io.catalog import Catalog
from oml_runner.io.folders import damaged_cache, unreadable_cache, unwritable_cache

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHUNK_BYTES = 1 << 20
# NumPy parses a header as Python source, so it can fail in all the ways that this does.
_DAMAGE = (ValueError, TypeError, KeyError, OverflowError, SyntaxError, tokenize.TokenError)


def ensure_decoded(
    path: Path, catalog: Catalog, image_shape: tuple[int, ...], images: Iterable[NDArray[np.uint8]]
) -> None:
    """Write the `images` to `path`, unless it already holds them."""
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
            _write(path, catalog, (sum(catalog.sizes), *image_shape), images)
    except OSError as error:
        raise unwritable_cache(path, "decoded images", error) from error


def read_decoded(path: Path, *, verify: bool = False) -> tuple[NDArray[np.uint8], Catalog]:
    """Map the images into memory, copy-on-write. Processes on one host share the pages."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, _ = np.lib.format.read_array_header_1_0(file)
            images = np.memmap(file, np.uint8, mode="c", offset=file.tell(), shape=shape)
            end = file.seek(images.offset + images.size)
            fields = {**json.load(file)}
            stored, catalog = fields.pop("checksum"), Catalog(**fields)
            checksum = _checksum_of(catalog)
            file.seek(0)
            while verify and (chunk := file.read(min(_CHUNK_BYTES, end - file.tell()))):
                checksum = zlib.crc32(chunk, checksum)
    except OSError as error:
        raise unreadable_cache(path, "decoded images", error) from error
    except _DAMAGE as error:
        raise damaged_cache(path) from error
    if verify and checksum != stored:
        raise damaged_cache(path)
    return images, catalog


def _is_sound(path: Path) -> bool:
    try:
        read_decoded(path, verify=True)
    except OmlError:
        return False
    return True


def _fields_of(catalog: Catalog) -> dict[str, object]:
    return {key: getattr(catalog, key) for key in ("names", "sizes", "digests", "training_sizes")}


def _checksum_of(catalog: Catalog) -> int:
    return zlib.crc32(json.dumps(list(_fields_of(catalog).values())).encode())


def _write(
    path: Path, catalog: Catalog, shape: tuple[int, ...], images: Iterable[NDArray[np.uint8]]
) -> None:
    if (needed := math.prod(shape)) > (free := shutil.disk_usage(path.parent).free):
        raise OSError(errno.ENOSPC, f"they need {needed:,} bytes, and {free:,} are free")
    with (
        progress(f"Decoding {shape[0]:,} images at {shape[-1]} px", shape[0]) as advance,
        replacing(path) as temporary,
        temporary.open("w+b") as file,
    ):
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0)
        checksum = zlib.crc32(file.read(), _checksum_of(catalog))
        for image in images:
            file.write(row := image.tobytes())
            checksum = zlib.crc32(row, checksum)
            advance(1)
        file.write(json.dumps(_fields_of(catalog) | {"checksum": checksum}).encode())
