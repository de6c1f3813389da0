"""A user's arrays in the cache, from where jobs read them."""

from pathlib import Path

from oml_runner.core.errors import OmlError
from oml_runner.core.lazy import np
from oml_runner.io.arrays import ArraySet
from oml_runner.io.atomic import replacing
from oml_runner.io.dataset_info import SPLITS
from oml_runner.io.folders import cache_folder, damaged_cache, unreadable_cache, unwritable_cache


def path_of(fingerprint: str) -> Path:
    return cache_folder() / "decoded" / f"arrays-{fingerprint}.npz"


def write(path: Path, arrays: ArraySet) -> None:
    try:
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays.named())  # type: ignore[arg-type]
    except OSError as error:
        raise unwritable_cache(path, "arrays", error) from error


def read(path: Path) -> ArraySet:
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable_cache(path, "arrays", error) from error
    try:
        with file, np.load(file) as stored:
            splits = {name: stored[name] for name in SPLITS}
            targets, training_sizes = stored.get("targets"), stored.get("training_sizes")
            arrays = ArraySet(stored["inputs"], targets, stored["sizes"], splits, training_sizes)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy have another error for each damaged field.
        raise damaged_cache(path) from error
    if path.name != path_of(arrays.fingerprint()).name:
        raise damaged_cache(path)
    return arrays


def is_sound(path: Path) -> bool:
    try:
        read(path)
    except OmlError:
        return False
    return True
