"""A worker process. It reads its `Assignment` as JSON from standard input."""

import gc
import os
import sys
from contextlib import suppress

from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.planning.work import Assignment

if __name__ == "__main__":
    assignment = Assignment.model_validate_json(sys.stdin.read())
    stop = StopRequest(assignment.parent)
    stop.listen()
    if folder := assignment.settings.working_folder:
        with suppress(OSError):  # A node may not see it, and most runs don't need it.
            os.chdir(folder)
    # Imports make many objects that never become garbage, so the collector is kept away from them.
    gc.disable()
    # Imported late, so that a signal during torch's long import is already handled.
    from oml_runner.run.worker.worker import Worker

    gc.freeze()
    gc.enable()
    sys.exit(Worker(assignment.unit, assignment.settings, stop).run())
