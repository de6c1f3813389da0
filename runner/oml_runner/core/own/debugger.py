"""What `breakpoint()` and an exception in own code do, with `--pdb` and without it."""

import os
import pdb
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from types import FrameType, TracebackType
from typing import Any

from oml_runner.core.own.inputs import is_own_module


class Quit(BaseException):
    """The user has left the debugger. No `except Exception` mistakes it for a failure."""


class Debugger(pdb.Pdb):
    def __init__(self) -> None:
        super().__init__(nosigint=True)  # Ctrl-C ends the command, also after `continue`.

    def at_breakpoints(self) -> AbstractContextManager[None]:
        return _on_breakpoint(lambda *_, **__: self.set_trace(sys._getframe(1)))

    def examine(self, error: BaseException) -> None:
        """Show the exception, and open a prompt in the innermost of the user's frames."""
        traceback.print_exception(error)
        self.reset()
        self.interaction(None, error.__traceback__)

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        stack, position = super().get_stack(f, t)
        own = [number for number, (frame, _) in enumerate(stack) if _is_own(frame)]
        return stack, own[-1] if own and f is None else position

    def interaction(self, *arguments: Any) -> None:
        # Planning diverts own code's prints, and a prompt there would lose its line editing.
        with redirect_stdout(self.stdout):
            super().interaction(*arguments)
        if self.quitting:
            raise Quit


def refusing_breakpoints() -> AbstractContextManager[None]:
    """Make `breakpoint()` fail at once, as a debugger without a terminal would after its prompt."""

    def refuse(*_: object, **__: object) -> None:
        raise BdbQuit

    return _on_breakpoint(refuse)


def own_cause(error: BaseException | None) -> BaseException | None:
    """Return the first exception that passed through own code, of this one and its causes."""
    while error and not any(_is_own(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
        error = error.__cause__
    return error


def _is_own(frame: FrameType) -> bool:
    return is_own_module(frame.f_globals.get("__name__"))


@contextmanager
def _on_breakpoint(hook: Callable[..., None]) -> Iterator[None]:
    usual = sys.breakpointhook
    if not os.environ.get("PYTHONBREAKPOINT"):  # It turns them off, or names another debugger.
        sys.breakpointhook = hook
    try:
        yield
    finally:
        sys.breakpointhook = usual
