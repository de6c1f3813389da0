"""Say in one line why a run failed."""

from oml_runner.core.errors import NO_ROOM, OmlError, explain_os_error
from oml_runner.core.own.frames import describe
from oml_runner.nn.devices import out_of_memory


def cause(error: BaseException) -> str:
    if isinstance(error, OmlError):
        return str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return explain_os_error(error)
    line = describe(error)
    if "busy or unavailable" in line:
        return f"{line} A GPU in exclusive mode takes one worker: lower --jobs or tasks_per_job."
    return f"out of memory: {line}" if out_of_memory(error) else line
