"""A worker process. It reads its `Assignment` as JSON from standard input."""

import sys

from oml_runner.planning.task import Assignment
from oml_runner.worker.stopping import StopRequest

if __name__ == "__main__":
    assignment = Assignment.model_validate_json(sys.stdin.read())
    stop = StopRequest(assignment.parent)
    stop.listen()
    # Imported late, so that a signal during torch's long import is already handled.
    from oml_runner.worker.tasks import Worker

    sys.exit(Worker(assignment.task, assignment.settings, stop).run())
