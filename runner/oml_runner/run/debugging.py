"""`oml-run --pdb`: make a study's runs in this process, in a folder that is then thrown away."""

import logging
import sys
import tempfile
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from oml_runner.core.console.messages import say
from oml_runner.core.errors import InputError, OmlError
from oml_runner.core.kind import definitions
from oml_runner.core.own.debugger import Debugger, Quit, own_cause
from oml_runner.core.own.frames import describe, keeping_exceptions
from oml_runner.run import hardware
from oml_runner.run.launch import Request
from oml_runner.run.worker.driver import log
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.run.worker.worker import Worker, cause
from oml_runner.study.planning.own_revisions import check_revisions
from oml_runner.study.planning.plan import Plan
from oml_runner.study.planning.work import PretrainingRun
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Store


def debug(request: Request) -> int:
    """Make the runs up to the first failure, and return the exit status."""
    session = _Session(request)
    with tempfile.TemporaryDirectory(prefix="oml-pdb-") as scratch, suppress(Quit):
        session.run(Path(scratch))
    return session.exit_status


class _Session:
    def __init__(self, request: Request) -> None:
        self._request, self._debugger = request, Debugger()
        self.exit_status = 0

    def run(self, scratch: Path) -> None:
        # A graph's replay would pass over every breakpoint.
        request = self._request.model_copy(update={"results": scratch, "graphs": False})
        with self._debugger.at_breakpoints(), _logging_here():
            plan = self._plan(request)
            (slot,) = hardware.share_out(request.device, jobs=1, units=1)
            options = slot.applied_to(request.worker_options(plan))
            for unit in plan.units:
                _borrow_weights(unit.pretraining, self._request.store, plan.store)
                Worker(unit, options, StopRequest(), self._on_failure).run()
        say(f"{plan.study.name}: every run has ended well. Nothing was stored.")

    def _plan(self, request: Request) -> Plan:
        say("Planning, which tries your own code on made-up data.")
        with keeping_exceptions() as raised:
            try:
                plan = request.plan()
            except InputError as refusal:
                # Planning lists its mistakes as text, so the text tells which exception counts.
                if not (
                    fatal := [e for e in raised if own_cause(e) and describe(e) in str(refusal)]
                ):
                    raise
                self._end(fatal[0], f"Error: {refusal}", refusal.exit_status)
        own_code = set(definitions([point.config for point in plan.study.points]))
        check_revisions(own_code, self._request.store)
        return plan

    def _on_failure(self, error: BaseException) -> None:
        self._end(error, f"Failed: {cause(error)}", 1)

    def _end(self, error: BaseException, message: str, exit_status: int) -> NoReturn:
        culprit = own_cause(error) or error
        if isinstance(culprit, BdbQuit):  # Own code started a debugger itself, and that was left.
            raise Quit
        self.exit_status = exit_status
        try:
            if own_cause(error) or not isinstance(error, OmlError):
                self._debugger.examine(culprit)
        finally:
            say(message)
        raise Quit


def _borrow_weights(run: PretrainingRun, results: Store, scratch: Store) -> None:
    """Link to the run's finished weights, or else to those that it starts from."""
    if (link := scratch.weights(run.id)).exists():
        return
    if is_done(results, run.id):
        say(f"{run.label} is finished in {results.root}, so it isn't trained again.")
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(results.weights(run.id))
    elif run.start_run:
        _borrow_weights(run.start_run, results, scratch)


@contextmanager
def _logging_here() -> Iterator[None]:
    log.addHandler(handler := logging.StreamHandler(sys.stderr))
    try:
        yield
    finally:
        log.removeHandler(handler)
