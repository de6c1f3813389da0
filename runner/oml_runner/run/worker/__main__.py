"""A worker process. It reads each `Assignment` as a line of JSON from standard input."""

import gc
import os
import sys
from pathlib import Path

from oml_runner.core.own.debugger import refusing_breakpoints
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.planning.work import Assignment
from oml_runner.study.storage.store import Store


def _print_into(log: Path) -> None:
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())


if __name__ == "__main__":
    assignment = next(assignments := Assignment.received())
    stop = StopRequest(assignment.parent)
    stop.listen()
    # Imports make many objects that never become garbage, so the collector is kept away from them.
    gc.disable()
    # Imported late, so that a signal during torch's long import is already handled.
    from oml_runner.run.worker.worker import Worker

    gc.freeze()
    gc.enable()
    with refusing_breakpoints():
        while not (status := Worker(assignment.unit, assignment.settings, stop).run()):
            if not (further := next(assignments, None)):
                break
            assignment = further
            _print_into(Store(further.settings.results).log(further.unit.pretraining.id))
    sys.exit(status)
