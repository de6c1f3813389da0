"""Parse netCDF, also from a file that may be damaged.

HDF5 can loop for ever or crash on such a file, and Python can't interrupt it. So a file without a
checksum goes first to a helper process, which runs this module as a script and is killed if it
takes too long.
"""

from __future__ import annotations

import atexit
import functools
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from oml_runner.core.lazy import NDArray, np

_LENGTH_BYTES = 8
_CPU_SECONDS = 3.0
_BYTES_PER_FURTHER_SECOND = 1e6
_READY = b"."
_asking = threading.Lock()


def parse(content: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the attributes and the variables. Raise `ValueError` unless it is whole netCDF."""
    # Planning needs this module, but not the time that netCDF4 takes to load.
    import netCDF4

    try:
        with netCDF4.Dataset("result.nc", memory=content) as file:
            file.set_auto_mask(False)
            stored = {name: file.getncattr(name) for name in file.ncattrs()}
            arrays = {name: np.asarray(variable[...]) for name, variable in file.variables.items()}
    except (OSError, RuntimeError, AttributeError, LookupError) as error:
        raise ValueError("it can't be read as netCDF") from error
    for name, array in arrays.items():
        # HDF5 has no checksum on its index of chunks, and fills in a chunk that it can't find.
        if (array == netCDF4.default_fillvals.get(array.dtype.str[1:])).any():
            raise ValueError(f"part of {name} is lost")
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in stored.items()}, arrays


def is_safe_to_parse(content: bytes) -> bool:
    """Return whether the helper survives parsing it. One that doesn't answer is replaced."""
    with _asking, ExitStack() as unless_answered:
        helper = _helper()
        unless_answered.callback(_end, helper)
        assert helper.stdin
        helper.stdin.write(len(content).to_bytes(_LENGTH_BYTES) + content)
        helper.stdin.flush()
        if survived := _answers(helper):
            unless_answered.pop_all()
        return survived


@functools.cache
def _helper() -> Popen[bytes]:
    """Start one process for all files, because it takes far longer to start than to parse one."""
    helper = Popen([sys.executable, "-P", __file__], stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    atexit.register(_end, helper)
    if not _answers(helper):
        raise ChildProcessError("The process that checks run files didn't start.")
    return helper


def _answers(helper: Popen[bytes]) -> bool:
    return helper.stdout is not None and helper.stdout.read(1) == _READY


def _end(helper: Popen[bytes]) -> None:
    _helper.cache_clear()
    with suppress(BrokenPipeError), helper:
        helper.kill()


def _serve() -> None:
    # A signal for the whole job mustn't pass for a damaged file. This ends when its input does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    content = b""
    while True:
        with suppress(Exception):
            parse(content)
        sys.stdout.buffer.write(_READY)
        sys.stdout.buffer.flush()
        if not (length := sys.stdin.buffer.read(_LENGTH_BYTES)):
            return
        content = sys.stdin.buffer.read(int.from_bytes(length))
        # The limit counts processor time, so that a busy machine condemns no sound file.
        limit = _CPU_SECONDS + len(content) / _BYTES_PER_FURTHER_SECOND
        signal.setitimer(signal.ITIMER_PROF, limit)


if __name__ == "__main__":
    _serve()
