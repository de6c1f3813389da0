"""Say in one line why a run failed."""

from oml_runner.errors import OmlError
from oml_runner.kinds.own.frames import describe
from oml_runner.learning.devices import out_of_memory
from oml_runner.storage.atomic import NO_ROOM


def cause(error: BaseException) -> str:
    if isinstance(error, OmlError):
        return str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        file = error.filename or "a file"
        return f"no room to write {file}: {error.strerror}. Free some space, and run it again."
    line = describe(error)
    if "busy or unavailable" in line:
        return f"{line} A GPU in exclusive mode takes one worker: lower --jobs or tasks_per_job."
    return f"out of memory: {line}" if out_of_memory(error) else line
