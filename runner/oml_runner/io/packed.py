"""Images that lie packed in one file: pickles, NumPy archives and raw records."""

from __future__ import annotations

import gzip
import pickle
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import Image, NDArray, np
from oml_runner.io.files import (
    MAX_ARCHIVE_MEMBERS,
    MAX_UNPACKED_BYTES,
    Classes,
    PackedImage,
    check_limit,
    naming_unreadable,
)
from oml_runner.io.pixels import TOO_DARK, on_white

_IMPOSTORS = {
    (b"<!doctype", b"<html", b"<?xml"): "is a web page, which a failed download often leaves",
    (b"version https://git-lfs",): "is a Git LFS pointer. Run git lfs pull",
}
# A pickle of arrays, numbers and strings calls only these.
_NUMPY_PARTS = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}
_OTHER_PARTS = {("_codecs", "encode"), ("collections", "OrderedDict")}


@contextmanager
def opened(path: Path, expected: str) -> Iterator[IO[bytes]]:
    """Open a file, and report any error in the block as the file not being what is `expected`."""
    with naming_unreadable(path), path.open("rb") as file:
        start = file.peek(100).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        for marks, what in _IMPOSTORS.items():
            if start.startswith(marks):
                raise InputError(f"{path}: {what}, and not {expected}.")
        try:
            yield file
        except (InputError, MemoryError):
            raise
        except Exception as error:  # A parser can fail in almost any way on a damaged file.
            found = f"is truncated, damaged, or not {expected} ({type(error).__name__}: {error})"
            raise InputError(f"{path}: {found}. Copy or download it again.") from error


def tar_members(path: Path, file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield each ordinary file of a .tar.gz, named without its folders. Nothing is unpacked."""
    unzipped = gzip.GzipFile(fileobj=file)
    # Seeking past the end makes gzip check its checksum, and tells the size in little memory.
    size = unzipped.seek(MAX_UNPACKED_BYTES + 1)
    check_limit(path, size, MAX_UNPACKED_BYTES, "or more bytes when unpacked")
    unzipped.seek(0)
    with tarfile.open(fileobj=unzipped, mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            check_limit(path, count, MAX_ARCHIVE_MEMBERS, "or more members")
            # A sparse file may be far larger than what the archive stores of it.
            is_ordinary = member.isfile() and not member.issparse()
            if is_ordinary and (content := archive.extractfile(member)):
                yield member.name.rpartition("/")[2], content


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function that it names. This one finds only those that build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_PARTS:
            # They are found by name alone, because NumPy has moved them between its versions.
            empty = np.empty(0)
            recipes = (empty.__reduce__(), empty.__reduce_ex__(5), np.int64().__reduce__())
            parts: list[Any] = [np.ndarray, np.dtype, *(recipe[0] for recipe in recipes)]
            return {part.__name__: part for part in parts}[name]
        if (module, name) in _OTHER_PARTS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it would call {module}.{name}, which isn't allowed")


def unpickle(file: IO[bytes]) -> Any:
    # Python 2 wrote the usual ones.
    return _ArraysOnly(file, encoding="latin1").load()


def by_class(path: Path, images: NDArray[Any], names: Iterable[str]) -> Classes:
    """Group `images`, which may have any usual type and layout, by the name of their class."""
    where = f"{path}: its images"
    images = _as_bytes(_channels_last(images, where), where)
    if images.shape[3] == 4:
        images = np.stack([np.asarray(on_white(Image.fromarray(i)))[..., :3] for i in images])
    classes: Classes = {}
    for number, (pixels, name) in enumerate(zip(images, names, strict=True)):
        classes.setdefault(name, []).append(PackedImage(path, number, pixels))
    return classes


def _channels_last(images: NDArray[Any], name: str) -> NDArray[Any]:
    if images.ndim == 3 and images.size:
        return images[..., None]
    for channels in ((1, 3), (4,)) if images.ndim == 4 and images.size else ():
        for axis in (3, 1):
            if images.shape[axis] in channels:
                return np.moveaxis(images, axis, 3)
    channels_at = "with 1, 3 or 4 channels before the rows, after the columns or not at all"
    wanted = f"should be [image, row, column], {channels_at}"
    raise InputError(f"{name} {wanted}, but the shape is {list(images.shape)}.")


def _as_bytes(images: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """Scale the images to bytes. The range of the whole array tells what black and white are."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name} should be numbers, not values of type {images.dtype}.")
    low, high, is_whole = float(images.min()), float(images.max()), images.dtype.kind != "f"
    if 0 <= low <= high <= 1:
        return _scaled(images, 0, 1)
    # Standardised pixels can lie in these ranges too, but don't reach both ends.
    if -1 <= low < -0.9 and 0.9 < high <= 1:
        return _scaled(images, -1, 1)
    if low >= 0 and high <= 255 and (is_whole or high >= TOO_DARK):
        return images.astype(np.uint8, copy=False) if is_whole else _scaled(images, 0, 255)
    if is_whole and low >= 0 and TOO_DARK * 256 <= high < 2**16:
        return np.asarray(images >> 8, np.uint8)
    found = f"{name} have {images.dtype} pixels from {low:g} to {high:g}"
    fix = "Scale them to run from 0 to 1, or from 0 to 255."
    raise InputError(f"{found}, which doesn't tell what black and white are. {fix}")


def _scaled(images: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    scaled = np.empty(images.shape, np.uint8)
    for number, image in enumerate(images):  # A copy of all images as floats may not fit.
        scaled[number] = np.rint((image.astype(np.float64) - black) * 255 / (white - black))
    return scaled
