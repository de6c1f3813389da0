"""The folders that data sets and their decoded copies are kept in."""

import os
from pathlib import Path

import platformdirs

from oml_runner.core.errors import InputError, OmlError
from oml_runner.io.dataset_info import DataPaths


def cache_folder() -> Path:
    folder = os.environ.get("OML_CACHE") or platformdirs.user_cache_dir("oml-runner")
    return Path(folder).expanduser().absolute()


def data_folder(places: DataPaths) -> Path:
    return places.data.expanduser().absolute() if places.data else cache_folder()


def check_data_folder(places: DataPaths) -> None:
    """Refuse a mistyped `--data`, which would otherwise pass for a folder without the data."""
    folder = data_folder(places)
    if places.data and not folder.is_dir():
        problem = "isn't a folder" if folder.exists() else "doesn't exist"
        raise InputError(f"--data {folder}: {problem}. Name the data set's folder, or its parent.")


def unwritable_cache(path: Path, content: str, error: OSError) -> InputError:
    return InputError(
        f"{path.parent}: can't hold the {content}: {error.strerror or error}. "
        "Set OML_CACHE to another folder."
    )


def unreadable_cache(path: Path, content: str, error: OSError) -> OmlError:
    return OmlError(
        f"{path}: the {content} can't be read on this host: {error.strerror}. "
        "Set OML_CACHE to a folder that all hosts share, and run the study again."
    )
