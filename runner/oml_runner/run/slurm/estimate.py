"""`oml-run --estimate --cluster`: the trials as one short job, with the profile's resources."""

import sys
from pathlib import Path

from pydantic import BaseModel

from oml_runner.core.console.messages import say
from oml_runner.core.errors import OmlError
from oml_runner.io.atomic import write_json
from oml_runner.run.estimate import Forecast, MissingWork, estimate
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import JobOrder, Ledger, new_name, this_user
from oml_runner.run.jobs.queue import polls
from oml_runner.run.slurm import sbatch
from oml_runner.run.slurm.entry import release_signals
from oml_runner.run.slurm.job import job_slots
from oml_runner.run.slurm.script import Script
from oml_runner.run.slurm.snapshot import Snapshot
from oml_runner.run.slurm.submit import Site
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.store import Store

_MOST_MINUTES = 30
_ORDER, _ANSWER = "trials.json", "estimate.json"


class _Order(BaseModel):
    work: MissingWork
    job: JobOrder


def estimate_in_job(site: Site, work: MissingWork, options: WorkerOptions) -> Forecast:
    """Submit the trials and wait for them. Their job makes no run, so it isn't in the ledger."""
    store, profile = Store(options.results), site.profile
    ledger, snapshot = Ledger(store), Snapshot(store)
    folder = ledger.folder(new_name(f"{work.study}-estimate"))
    order = _Order(work=work, job=site.order([], options))
    short = {"time_minutes": min(profile.time_minutes, _MOST_MINUTES), "warning_seconds": 1}
    script = Script(profile.model_copy(update=short), folder, snapshot.folder, jobs=1)
    with ledger.locked() as lock:
        snapshot.save()
        with ledger.removing_if_unwritable(folder.name):
            write_json(folder / _ORDER, order.model_dump(mode="json"))
        job_id, cluster = sbatch.send(script, store.root, lock, f"{__name__}:run_trials_job")
    log = ledger.job_log(folder.name, job_id)
    say(f"Waiting for job {job_id}. It goes on if you leave, and prints its table in {log}")
    for _ in polls():
        if (folder / _ANSWER).exists() or not slurm.is_alive(folder.name, cluster, this_user()):
            break
    if not (folder / _ANSWER).exists():
        why = ledger.read_ending(folder.name, 0) or "it ended without an estimate"
        raise OmlError(f"Job {job_id}: {why}\nIts log is {log}")
    return Forecast.model_validate_json((folder / _ANSWER).read_bytes())


def run_trials_job(results: str, name: str, index: int) -> None:
    """Run the trials inside their job. submitit calls this."""
    release_signals()
    ledger = Ledger(Store(Path(results)))
    order = _Order.model_validate_json((ledger.folder(name) / _ORDER).read_bytes())
    try:
        found = estimate(order.work, order.job.settings, job_slots(order.job))
    except OmlError as error:
        ledger.write_ending(name, index, str(error))
        sys.exit(f"Error: {error}")
    print(found.table(), flush=True)
    write_json(ledger.folder(name) / _ANSWER, found.model_dump())
