"""The cache folder, and the errors of writing to it and reading from it."""

import os
from pathlib import Path

import platformdirs

from oml_runner.core.errors import DamagedFileError, InputError, OmlError


def cache_folder() -> Path:
    folder = os.environ.get("OML_CACHE") or platformdirs.user_cache_dir("oml-runner")
    return Path(folder).expanduser().absolute()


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


def damaged_cache(path: Path) -> DamagedFileError:
    return DamagedFileError(f"{path}: is damaged. Run the study again to repair it.")
