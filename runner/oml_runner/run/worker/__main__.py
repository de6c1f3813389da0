"""A worker process. It reads its `Assignment` as JSON from standard input."""

import gc
import sys

from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.planning.work import Assignment

if __name__ == "__main__":
    assignment = Assignment.received()
    stop = StopRequest(assignment.parent)
    stop.listen()
    # Imports make many objects that never become garbage, so the collector is kept away from them.
    gc.disable()
    # Imported late, so that a signal during torch's long import is already handled.
    from oml_runner.run.worker.worker import Worker

    gc.freeze()
    gc.enable()
    sys.exit(Worker(assignment.unit, assignment.settings, stop).run())
