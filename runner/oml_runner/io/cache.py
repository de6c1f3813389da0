"""Files in the cache, each of which is written by the first process that needs it."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import filelock
import platformdirs

from oml_runner.core.console.messages import say
from oml_runner.core.errors import DamagedFileError, InputError, OmlError
from oml_runner.io.atomic import discard_partials, replacing

T = TypeVar("T")
SHARE_THE_CACHE = "Set OML_CACHE to a folder that all hosts share, and run the study again."
Writer = Callable[[IO[bytes]], None]


def cache_folder() -> Path:
    """Return the cache's folder, which also holds the data sets unless `--data` names another."""
    folder = os.environ.get("OML_CACHE") or platformdirs.user_cache_dir("oml-runner")
    return Path(folder).expanduser().absolute()


def read_or_write(
    path: Path, content: str, read: Callable[[Path], T], write: Writer, *, is_large: bool = True
) -> T:
    """Return what `read` finds, after writing the file if it is absent or damaged."""
    with suppress(OmlError):
        return read(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            with suppress(OmlError):  # Another process may have held the lock to do the same.
                return read(path)
            if path.exists():
                say(f"{path} is damaged, so it is made again.")
                path.unlink()
            if is_large:
                discard_partials(path)
            with replacing(path, durable=is_large) as temporary, temporary.open("w+b") as file:
                write(file)
    except OSError as error:
        why = f"can't hold the {content}: {error.strerror or error}"
        raise InputError(f"{path.parent}: {why}. Set OML_CACHE to another folder.") from error
    return read(path)


@contextmanager
def reading(path: Path, content: str) -> Iterator[IO[bytes]]:
    """Open a cached file, and report any error in the block as damage to it."""
    try:
        with path.open("rb") as file:
            yield file
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy have another error for each damaged field.
        # A seek to a damaged offset is an invalid argument.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            found = f"the {content} can't be read on this host: {error.strerror}"
            raise OmlError(f"{path}: {found}. {SHARE_THE_CACHE}") from error
        raise DamagedFileError(f"{path}: is damaged. Run the study again to repair it.") from error
