"""A user's arrays in the cache, from where jobs read them."""

from pathlib import Path

import numpy as np

from oml_runner.core.errors import DamagedFileError, OmlError
from oml_runner.io.arrays import ArraySet
from oml_runner.io.atomic import replacing
from oml_runner.io.dataset_info import SPLITS, DatasetInfo
from oml_runner.io.folders import cache_folder, unreadable_cache, unwritable_cache


def path_of(fingerprint: str) -> Path:
    return cache_folder() / "decoded" / f"arrays-{fingerprint}.npz"


def survey_of(arrays: ArraySet) -> DatasetInfo:
    fingerprint, splits = arrays.fingerprint(), arrays.splits.items()
    return DatasetInfo(
        fingerprint,
        {split: arrays.sizes[tasks].tolist() for split, tasks in splits},
        path_of(fingerprint),
        {split: [str(arrays.labels[task]) for task in tasks] for split, tasks in splits},
        samples=arrays.samples(),
    )


def write(path: Path, arrays: ArraySet) -> None:
    try:
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays.named())  # type: ignore[arg-type]
    except OSError as error:
        raise unwritable_cache(path, "arrays", error) from error


def read(path: Path) -> ArraySet:
    damaged = DamagedFileError(f"{path}: is damaged. Run the study again to repair it.")
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable_cache(path, "arrays", error) from error
    try:
        with file, np.load(file) as stored:
            splits = {name: stored[name] for name in SPLITS}
            arrays = ArraySet(stored["inputs"], stored.get("targets"), stored["sizes"], splits)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy have another error for each damaged field.
        raise damaged from error
    if path.name != path_of(arrays.fingerprint()).name:
        raise damaged
    return arrays


def is_sound(path: Path) -> bool:
    try:
        read(path)
    except OmlError:
        return False
    return True
