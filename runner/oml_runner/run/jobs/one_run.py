"""Find one run, read its logs, and repeat it in the foreground."""

import logging
import os
from collections.abc import Sequence

from oml_runner.core.console.commands import INTERRUPTED_STATUS
from oml_runner.core.console.messages import say
from oml_runner.core.errors import InputError, suggest
from oml_runner.run import hardware
from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.run.jobs.states import ListedRun, RunState
from oml_runner.study.planning.work import STOPPED_STATUS, WorkUnit
from oml_runner.study.storage import provenance
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.trust import untrusted_kinds

_CANDIDATES_SHOWN = 10


def find_run(runs: Sequence[ListedRun], wanted: str) -> ListedRun:
    """Return the run with this label, this start of an id, or these words of a label."""
    words = set(wanted.split())
    matches = (
        [run for run in runs if run.label == wanted]
        or [run for run in runs if words and words <= set(run.label.split())]
        or [run for run in runs if wanted and run.id.startswith(wanted)]
    )
    found = list({run.id: run for run in matches}.values())
    if not found:
        arms = {run.arm if run.online else run.pretrain for run in runs}
        raise InputError(f"No run has the id or the label {wanted!r}. {suggest(wanted, arms)}")
    if len(found) > 1:
        lines = [f"  {run.id}  {run.study}: {run.label}" for run in found[:_CANDIDATES_SHOWN]]
        title = f"{wanted!r} fits {len(found)} runs. Give an id, or more of the label:"
        raise InputError("\n".join([title, *lines]))
    return found[0]


def logs_of(store: Store, state: RunState) -> dict[str, str]:
    """Return by path the run's log, and then those that may explain a run that isn't done."""
    paths = [store.log(state.run.id)]
    if state.phase == "failed" and not paths[0].exists():
        paths.append(store.log(state.run.pretraining_id))
    if state.job and state.job.id:
        paths.append(Ledger(store).job_log(state.job.submission.name, state.job.id))
    return {str(path): path.read_text("utf-8", errors="replace") for path in paths if path.exists()}


def rerun(store: Store, run: ListedRun, device: str, *, trust_code: bool = False) -> int:
    """Make a run in this process, with today's code and the config that it was submitted with."""
    if is_done(store, run.id, verify=True):
        say(f"{run.label} is done already.")
        return 0
    hardware.check_device_name(device)
    ledger = Ledger(store)
    unit, order = _last_order(ledger, run)
    if not trust_code and (kinds := untrusted_kinds(unit.model_dump(mode="json"))):
        raise InputError(
            f"{run.label} runs the code of {', '.join(kinds)}, which you haven't started here "
            f"before. Read it in {store.root / 'sources'}, and if you trust it, add --trust-code."
        )
    store.create()
    (slot,) = hardware.share_out(device, jobs=1, units=1)
    events = order.settings.events and store.events(run.study)
    here = {"results": store.root, "events": events, "commit": provenance.commit()}
    settings = slot.applied_to(order.settings).model_copy(update=here)

    from oml_runner.run.worker.driver import log
    from oml_runner.run.worker.stopping import StopRequest
    from oml_runner.run.worker.worker import Worker

    log.addHandler(logging.StreamHandler())
    stop = StopRequest()
    stop.listen()
    with ledger.running_here(run.study, JobOrder(units=[unit], settings=settings)) as marks:
        os.environ.update(marks)
        exit_status = Worker(unit, settings, stop).run()
    return INTERRUPTED_STATUS if exit_status == STOPPED_STATUS else exit_status


def _last_order(ledger: Ledger, run: ListedRun) -> tuple[WorkUnit, JobOrder]:
    for submission in reversed(ledger.read()[0]):
        for index, runs in enumerate(submission.jobs):
            if run.id in runs:
                order = ledger.read_order(submission.name, index)
                unit = next(u for u in order.units if any(r.id == run.id for r in u.runs))
                return unit.with_evaluations([e for e in unit.evaluations if e.id == run.id]), order
    raise InputError(f"{run.label} was never started. Start it with oml-run.")
