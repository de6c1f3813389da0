"""Say in one line why a run failed."""

import torch

from oml_runner.errors import OmlError
from oml_runner.kinds.own.frames import describe
from oml_runner.storage.atomic import NO_ROOM


def cause(error: BaseException) -> str:
    if isinstance(error, OmlError):
        return str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        file = error.filename or "a file"
        return f"no room to write {file}: {error.strerror}. Free some space, and run it again."
    line = describe(error)
    return f"out of memory: {line}" if out_of_memory(error) else line


def out_of_memory(error: BaseException) -> bool:
    # On a CPU, torch reports it as a plain RuntimeError.
    exhausted = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return exhausted or "allocate memory" in str(error)
