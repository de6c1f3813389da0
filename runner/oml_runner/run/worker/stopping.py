"""Note a request to stop, so that the work can act on it between two steps."""

import os
import signal

from oml_runner.study.planning.work import STOP_SIGNALS


class Stopped(BaseException):
    """Raised after the checkpoint is saved. No `except Exception` mistakes it for a failure."""


class StopRequest:
    def __init__(self, parent: int | None = None) -> None:
        self._parent = parent
        self._signalled = False

    def listen(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self._signalled = True

    def __bool__(self) -> bool:
        return self._signalled or self._parent not in (None, os.getppid())
