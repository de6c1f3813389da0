"""File locks that end with their holders, so that no crash leaves one behind."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oml_runner.core.console.messages import say
from oml_runner.core.errors import InputError


@contextmanager
def holding(path: Path, if_waiting: str = "") -> Iterator[int]:
    """Lock `path` and yield its descriptor. A child that inherits it holds the lock too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if if_waiting:
                say(if_waiting)
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise InputError(
                f"Can't lock {path}: {error.strerror}. "
                "Name a folder on a file system that has file locks with --results."
            ) from error
        yield file.fileno()


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
