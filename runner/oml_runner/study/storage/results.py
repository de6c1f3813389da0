"""The netCDF file of one evaluation: its variables, and how it is written, read and checked."""

from __future__ import annotations

import functools
import io
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from oml_runner.core.errors import DamagedFileError
from oml_runner.core.lazy import NDArray
from oml_runner.io.atomic import write_bytes
from oml_runner.io.checksums import checksum_of, verify
from oml_runner.metrics.base import METRIC_PREFIX
from oml_runner.study.storage import netcdf, upgrades
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.torch_files import values_in


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    long_name: str
    units: str = "1"


_PER_STREAM = ("learned", "stream")

# A "score" is the test metric that the attribute `metric` names. On a diverged stream an accuracy
# is 0 and an error is infinite, so that no mean can drop the stream.
VARIABLES = {
    "learned": Variable(("learned",), "classes or functions learned"),
    "test_accuracy": Variable(_PER_STREAM, "accuracy on held-out images of the learned classes"),
    "train_accuracy": Variable(_PER_STREAM, "accuracy on the images that were learned"),
    "test_mse": Variable(_PER_STREAM, "mean squared error on fresh points"),
    "diverged": Variable(_PER_STREAM, "1 where the stream's predictions aren't finite"),
    "tuning_score": Variable(("learned", "candidate", "tuning_stream"), "score in tuning"),
    "chosen": Variable(("learned",), "index of the candidate that was used"),
    "final_task_score": Variable(("stream", "task"), "score of each task at the stream's end"),
    "forgetting": Variable(("learned", "task"), "mean score of each task along the longest stream"),
    "anytime_score": Variable(("stream", "moment"), "score on the tasks that have begun"),
    "anytime_samples": Variable(("stream", "moment"), "samples that the stream has shown"),
    "learner_parameters": Variable(("stream",), "weights of the learner"),
    "state_bytes": Variable(("stream",), "all that the learner keeps at the end", "bytes"),
    "online_samples": Variable(("stream",), "samples stepped on, with those replayed"),
    "active_fraction": Variable((), "fraction of features above zero, per input"),
    "dead_fraction": Variable((), "fraction of features never above zero"),
    "mean_activation": Variable(("unit",), "each feature's mean over inputs"),
    "sample_activation": Variable(("sample", "unit"), "the features of single inputs"),
}
CANDIDATE_PREFIX = "candidate_"
_PROBE_BYTES = 1 << 20


def describe(name: str) -> Variable:
    if name.startswith(CANDIDATE_PREFIX):
        return Variable(("candidate",), f"each candidate's {name.removeprefix(CANDIDATE_PREFIX)}")
    if name.startswith(METRIC_PREFIX):
        return Variable(_PER_STREAM, f"{name.removeprefix(METRIC_PREFIX)} on the test samples")
    return VARIABLES[name]


@dataclass(frozen=True)
class Result:
    arrays: Mapping[str, NDArray[Any]]
    attributes: Mapping[str, str | int | float]


def write_result(store: Store, evaluation_id: str, result: Result) -> None:
    write_bytes(store.result(evaluation_id), encode_result(result))


def encode_result(result: Result) -> bytes:
    # HDF5 works on local scratch space: its locks fail on some shared file systems.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "result.nc"
        try:
            _write_netcdf(path, result)
        except (OSError, RuntimeError):
            # HDF5 doesn't say that the disk is full, so a write of our own finds that out.
            write_bytes(path, bytes(_PROBE_BYTES))
            raise
        content = path.read_bytes()
    return content + checksum_of(content)


def _write_netcdf(path: Path, result: Result) -> None:
    # Planning needs this module, but not the time that netCDF4 takes to load.
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.setncatts({"format_version": upgrades.FORMAT_VERSION, **result.attributes})
        for name, array in result.arrays.items():
            dimensions, long_name, units = describe(name)
            for dimension, size in zip(dimensions, array.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            # Small arrays are compressed too: a zeroed block would pass Fletcher's checksum.
            stored = file.createVariable(name, array.dtype, dimensions, zlib=True, fletcher32=True)
            stored.setncatts({"long_name": long_name, "units": units})
            stored[...] = array


def read_result(path: Path) -> Result:
    """Load a whole run file, or raise `DamagedFileError` or `NewerFormatError`."""
    attributes, arrays = _parse(path)
    weights = Store(path.parent.parent).weights(str(attributes.get("pretraining_id")))
    upgraded = upgrades.result(attributes, path, lambda: weights.exists() and _shapes(weights))
    return Result(arrays, upgraded)


@functools.lru_cache(maxsize=1)
def _shapes(weights: Path) -> object:
    return values_in(weights).get("network")


def _parse(path: Path) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    content = path.read_bytes()
    try:
        if not (verify(io.BytesIO(content), path) or netcdf.is_safe_to_parse(content)):
            raise ValueError("it can't be read as netCDF")
        attributes, arrays = netcdf.parse(content)
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from error
    upgrades.is_current(attributes.get("format_version"), path)
    if "config" not in attributes or attributes.get("metric") not in arrays:
        raise DamagedFileError(f"{path} is damaged: its scores or its config are missing.")
    return attributes, arrays


def check_result(path: Path) -> None:
    """Raise as `read_result` does. A matching checksum spares the parsing, which is slow."""
    if not verify(io.BytesIO(path.read_bytes()), path):
        _parse(path)
