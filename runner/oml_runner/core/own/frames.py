"""Show where in a user's own code an exception came from."""

import re
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from oml_runner.core.errors import OwnCodeError

PACKAGE_PREFIX = "_oml_own_"
"""Own code is imported within packages whose names start so."""

_FRAMES_SHOWN = 6
_NEEDS_PDB = "a breakpoint was reached. Remove it, or add --pdb to oml-run"

_keepers: list[list[BaseException]] = []


def shown_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _own_frames(error: BaseException) -> list[str]:
    return [
        f"{shown_path(Path(frame.f_code.co_filename))}, line {line}, in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(PACKAGE_PREFIX)
    ]


def describe(error: BaseException) -> str:
    """Return one line with any of the user's frames, outermost first, and the exception."""
    frames = _own_frames(error)
    # A first line that ends in a colon only announces the cause.
    first_line = re.sub(r":\s*\n\s*", ": ", str(error).strip(), count=1).partition("\n")[0]
    what = [_NEEDS_PDB] if isinstance(error, BdbQuit) else [type(error).__name__, first_line]
    return ": ".join(filter(None, [" > ".join(frames[-_FRAMES_SHOWN:]), *what]))


@contextmanager
def keeping_exceptions() -> Iterator[list[BaseException]]:
    """Collect the exceptions that become an `OwnCodeError`, whose frames a debugger needs."""
    kept: list[BaseException] = []
    _keepers.append(kept)
    try:
        yield kept
    finally:
        _keepers.pop()


def _as_message(error: BaseException) -> str:
    for kept in _keepers:
        kept.append(error)
    return describe(error)


@contextmanager
def calling_own_code(context: str) -> Iterator[None]:
    """Turn whatever the block raises into an `OwnCodeError` that starts with `context`."""
    try:
        # Its prints mustn't end up in the JSON that a command writes.
        with redirect_stdout(sys.stderr):
            yield
    except OwnCodeError:
        raise
    except (Exception, SystemExit) as error:
        raise OwnCodeError(f"{context}: {_as_message(error)}") from error


@contextmanager
def blaming_own_code() -> Iterator[None]:
    """Turn an exception that passed through own code into an `OwnCodeError`."""
    try:
        yield
    except Exception as error:
        if not _own_frames(error):
            raise
        raise OwnCodeError(_as_message(error)) from error
