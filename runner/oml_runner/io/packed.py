"""Images that lie packed in one file: pickles, NumPy archives and raw records."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from oml_runner.core.errors import InputError
from oml_runner.io.catalog import Classes
from oml_runner.io.files import PackedImage, unreadable

if TYPE_CHECKING:
    from numpy.typing import NDArray

_IMPOSTORS = {
    (b"<!doctype", b"<html", b"<?xml"): "is a web page, which a failed download often leaves",
    (b"version https://git-lfs",): "is a Git LFS pointer. Run git lfs pull",
}
# All that a pickle of arrays and plain values calls.
_NUMPY_PARTS = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}
_OTHER_PARTS = {("_codecs", "encode"), ("collections", "OrderedDict")}


@contextmanager
def opened(path: Path, expected: str) -> Iterator[IO[bytes]]:
    """Whatever goes wrong in the block is taken for the file not being what is `expected`."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from error
    with file:
        start = file.peek(100).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        for marks, what in _IMPOSTORS.items():
            if start.startswith(marks):
                raise InputError(f"{path}: {what}, and not {expected}.")
        try:
            yield file
        except (InputError, MemoryError):
            raise
        except Exception as error:  # A parser can fail in almost any way on a damaged file.
            raise InputError(
                f"{path}: is truncated, damaged, or not {expected} "
                f"({type(error).__name__}: {error}). Copy or download it again."
            ) from error


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function that it names. This one finds only those that build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        import numpy as np

        if module.partition(".")[0] == "numpy" and name in _NUMPY_PARTS:
            # By name alone, because NumPy has moved them between its versions.
            makers = (
                np.empty(0).__reduce__(),
                np.empty(0).__reduce_ex__(5),
                np.int64().__reduce__(),
            )
            parts: list[Any] = [np.ndarray, np.dtype, *(maker[0] for maker in makers)]
            return {part.__name__: part for part in parts}[name]
        if (module, name) in _OTHER_PARTS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it would call {module}.{name}, which isn't allowed")


def unpickle(file: IO[bytes]) -> Any:
    # Python 2 wrote the usual ones.
    return _ArraysOnly(file, encoding="latin1").load()


def by_class(path: Path, images: NDArray[Any], names: Iterable[str]) -> Classes:
    """Group `images` by class name."""
    from oml_runner.io.pixel_arrays import as_images

    images = as_images(images, f"{path}: its images")
    classes: Classes = {}
    for number, (pixels, name) in enumerate(zip(images, names, strict=True)):
        classes.setdefault(name, []).append(PackedImage(path, number, pixels))
    return classes
