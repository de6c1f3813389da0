"""Count a stored encoder's parameters without torch, for results that don't state them."""

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

from oml_runner.errors import OmlError
from oml_runner.storage.store import check_archive

_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


def _shape(storage: object, offset: int, shape: tuple[int, ...], *rest: object) -> tuple[int, ...]:
    return shape


class _ShapeReader(pickle.Unpickler):
    """Reads each tensor as its shape. It imports nothing, so no stored code can run."""

    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if name == "OrderedDict" else _shape

    def persistent_load(self, key: object) -> None:
        return None


def encoder_parameters(weights: Path) -> int | None:
    """None if the weights are absent or can't be read."""
    try:
        check_archive(weights)
        with zipfile.ZipFile(weights) as archive:
            index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            shapes = _ShapeReader(io.BytesIO(archive.read(index))).load()["network"]
    except (OSError, OmlError, pickle.UnpicklingError, TypeError, KeyError):
        return None
    return sum(
        math.prod(shape)
        for name, shape in shapes.items()
        if name.startswith("encoder.") and not name.endswith(_BUFFERS)
    )
