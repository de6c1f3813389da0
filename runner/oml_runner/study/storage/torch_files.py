"""Verify weights and checkpoints, and read what they hold beside tensors, without torch."""

import io
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

from oml_runner.core.errors import DamagedFileError, OmlError
from oml_runner.io.checksums import verify
from oml_runner.study.storage import upgrades


def check_archive(path: Path) -> bytes:
    """Verify an archive, which torch doesn't, and return the pickle that says what it holds."""
    with path.open("rb") as file:
        has_checksum = verify(file, path)
        try:
            archive = zipfile.ZipFile(file)
            if not has_checksum and archive.testzip() is not None:
                raise zipfile.BadZipFile
            index = archive.read(next(n for n in archive.namelist() if n.endswith("/data.pkl")))
            values = (v for code, v, _ in pickletools.genops(index) if "PUT" not in code.name)
            version = next(values) if "format_version" in values else None  # It follows its key.
        except MemoryError:
            raise
        except Exception as error:  # zipfile has a different error for each damaged field.
            raise DamagedFileError(f"{path} is damaged.") from error
    upgrades.is_current(version, path)
    return index


def texts_in(path: Path) -> list[str]:
    """Return every name and string in a file of torch's, also in one that a user saved."""
    try:
        if not zipfile.is_zipfile(path):
            # Without a zip archive, torch writes three pickles about itself before the content.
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
    """An unpickler that imports nothing, so that no stored code can run."""

    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if name == "OrderedDict" else _shape

    def persistent_load(self, key: object) -> None:
        return None


def values_in(path: Path) -> dict[str, Any]:
    """Return what the file holds, with each tensor as its shape, or nothing if it is unreadable."""
    try:
        stored = _ShapeReader(io.BytesIO(check_archive(path))).load()
        return upgrades.torch_file(dict(stored), path)
    except (OSError, OmlError, pickle.UnpicklingError, TypeError):
        return {}
