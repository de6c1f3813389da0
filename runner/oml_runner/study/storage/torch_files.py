"""Verify weights and checkpoints, and read their plain values, without torch."""

import io
import math
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

from oml_runner.core.errors import DamagedFileError, OmlError
from oml_runner.io.checksums import verify
from oml_runner.study.storage.store import require_known_format

_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


def check_archive(path: Path) -> None:
    """Raises `DamagedFileError` or `NewerFormatError`. torch itself checks no checksum."""
    with path.open("rb") as file:
        checked_index(file, path)


def checked_index(file: IO[bytes], path: Path) -> bytes:
    """The pickle that says what a sound archive holds."""
    has_checksum = verify(file, path)
    try:
        with zipfile.ZipFile(file) as archive:
            if not has_checksum and archive.testzip() is not None:
                raise zipfile.BadZipFile
            index = archive.read(next(n for n in archive.namelist() if n.endswith("/data.pkl")))
        version = _pickled_version(index)
    except MemoryError:
        raise
    except Exception as error:  # zipfile has a different error for each damaged field.
        raise DamagedFileError(f"{path} is damaged.") from error
    require_known_format(version, path)
    return index


def _pickled_version(pickled: bytes) -> object:
    """The value after the key `format_version`, found by reading the pickle, not by running it."""
    values = (value for code, value, _ in pickletools.genops(pickled) if "PUT" not in code.name)
    return next(values) if "format_version" in values else None


def texts_in(path: Path) -> list[str]:
    """Return every name and string in a file of torch's, also in one that a user saved."""
    try:
        if not zipfile.is_zipfile(path):
            # The older format starts with three pickles about itself, and then the content's.
            with path.open("rb") as file:
                values = [value for _ in range(4) for _, value, _ in pickletools.genops(file)]
            return [value for value in values if isinstance(value, str)]
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            index = archive.read(next(name for name in names if name.endswith("/data.pkl")))
        return names + [v for _, v, _ in pickletools.genops(index) if isinstance(v, str)]
    except (zipfile.BadZipFile, StopIteration, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged.") from error


def _shape(storage: object, offset: int, shape: tuple[int, ...], *rest: object) -> tuple[int, ...]:
    return shape


class _ShapeReader(pickle.Unpickler):
    """It imports nothing, so no stored code can run."""

    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if name == "OrderedDict" else _shape

    def persistent_load(self, key: object) -> None:
        return None


def plain_values(path: Path) -> dict[str, Any]:
    """What the file holds, with each tensor as its shape. Empty if it is absent or unreadable."""
    try:
        with path.open("rb") as file:
            return dict(_ShapeReader(io.BytesIO(checked_index(file, path))).load())
    except (OSError, OmlError, pickle.UnpicklingError, TypeError):
        return {}


def encoder_parameters(weights: Path) -> int | None:
    if not (shapes := plain_values(weights).get("network")):
        return None
    return sum(
        math.prod(shape)
        for name, shape in shapes.items()
        if name.startswith("encoder.") and not name.endswith(_BUFFERS)
    )
