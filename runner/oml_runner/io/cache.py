"""Files in the cache, each of which is written by the first process that needs it."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import filelock

from oml_runner.core.console.messages import say
from oml_runner.core.errors import DamagedFileError, InputError, OmlError
from oml_runner.io.atomic import discard_partials, replacing

T = TypeVar("T")


def read_or_write(
    path: Path,
    content: str,
    read: Callable[[Path], T],
    write: Callable[[IO[bytes]], None],
    *,
    is_large: bool = True,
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
            raise OmlError(
                f"{path}: the {content} can't be read on this host: {error.strerror}. "
                "Set OML_CACHE to a folder that all hosts share, and run the study again."
            ) from error
        raise DamagedFileError(f"{path}: is damaged. Run the study again to repair it.") from error
