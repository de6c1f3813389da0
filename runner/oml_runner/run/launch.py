"""What `oml-run` does once its flags are parsed."""

import importlib.util
import json
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import typer
from pydantic import BaseModel

from oml_runner.core.console.commands import INTERRUPTED_STATUS, RESULTS
from oml_runner.core.console.messages import abridged, say
from oml_runner.core.console.tables import as_table
from oml_runner.core.own.debugger import refusing_breakpoints
from oml_runner.io.dataset_info import DataPaths
from oml_runner.run import hardware
from oml_runner.run.estimate import Forecast, MissingWork, estimate
from oml_runner.run.jobs.cancel import outdated_jobs
from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.run.jobs.queue import Queue
from oml_runner.run.pool import Pool
from oml_runner.run.progress import StudyProgress
from oml_runner.study.limits import Capacity
from oml_runner.study.planning.cost import check_memory, is_slow_on_cpu
from oml_runner.study.planning.plan import Plan, make_plan
from oml_runner.study.planning.revision import departures
from oml_runner.study.planning.work import WorkerOptions, WorkUnit
from oml_runner.study.spec.study import expand
from oml_runner.study.storage import provenance
from oml_runner.study.storage.store import Store

_JOBS_NAMED = 10
_STATES = "new", "queued", "done"


class Request(BaseModel):
    """The flags of `oml-run`, under the names of its parameters."""

    spec: str
    results: Path
    cluster: str = "local"
    data: Path | None = None
    overrides: list[str] = []
    only: list[str] = []
    dry_run: bool = False
    estimate: bool = False
    as_json: bool = False
    smoke: bool = False
    jobs: int | None = None
    device: str = "auto"
    graphs: bool = True
    tensorboard: bool = False
    with_weights: bool = False
    wait: bool = False
    pdb: bool = False

    @property
    def store(self) -> Store:
        return Store(self.results.expanduser().absolute())

    def plan(self, capacity: Capacity | None = None) -> Plan:
        """Plan the study, and refuse it if it outgrows `capacity`, or else this machine."""
        hardware.check_device_name(self.device)
        with nullcontext() if self.pdb else refusing_breakpoints():
            study = expand(self.spec, self.overrides, smoke=self.smoke)
            paths = DataPaths(self.data and self.data.expanduser(), study.document.path.parent)
            how = {"prepare": not self.dry_run, "with_weights": self.with_weights}
            plan = make_plan(study, self.store, paths, self.only, **how)
            check_memory(plan, capacity or hardware.capacity(self.device))
        for note in plan.notes:
            say(note)
        if not self.estimate:
            self._announce_changes(plan)
        return plan

    def _announce_changes(self, plan: Plan) -> None:
        """Say what the plan leaves behind of the study's earlier version."""
        for line in departures(plan):
            say(line)
        if outdated := outdated_jobs(plan.store, plan.manifest):
            names = ", ".join(abridged([job.title for job in outdated], _JOBS_NAMED))
            command = self.jobs_command("cancel", plan.study.name, "--outdated")
            say(
                f"An earlier version of the spec still has {names}, with no run that "
                f"this version needs. Once this one is started, cancel them with: {command}"
            )
        if self.tensorboard and not importlib.util.find_spec("tensorboard"):
            say("No events are written without TensorBoard: pip install 'oml-runner[tensorboard]'")

    def worker_options(self, plan: Plan) -> WorkerOptions:
        return WorkerOptions(
            results=plan.store.root,
            device=self.device,
            graphs=self.graphs,
            checkpoint_seconds=plan.study.checkpoint_seconds,
            commit=provenance.commit(),
            events=plan.store.events(plan.study.name) if self.tensorboard else None,
            working_folder=Path.cwd(),
        )

    def jobs_command(self, *arguments: str) -> str:
        folder = [] if self.results == RESULTS else ["--results", str(self.results)]
        return shlex.join(["oml-jobs", *arguments, *folder])

    def say_finished(self, plan: Plan) -> None:
        """Say that no run is left, and what to do next."""
        news = "done" if plan.unfinished() else "nothing to do, every run is done"
        command = shlex.join(["oml-analyze", str(self.results)])
        say(f"{plan.study.name}: {news}. Draw the figures with: {command}")


def run_here(request: Request) -> int:
    """Show, time or run the study on this machine, and return the exit status."""
    plan = request.plan()
    if request.dry_run:
        queued = find_queued(plan)
        if request.device == "cpu" or not hardware.may_have_gpu():
            _warn_if_slow(plan)
        typer.echo(plan_json(plan, queued) if request.as_json else plan_table(plan, queued))
        return 0
    slots = hardware.share_out(request.device, request.jobs, len(_spread(plan.units)))
    if request.estimate:
        return show_estimate(request, plan, partial(_estimate_here, slots))
    return _run(request, plan, slots)


def _spread(units: list[WorkUnit]) -> list[WorkUnit]:
    return [part for unit in units for part in unit.apart()]


def _estimate_here(
    slots: Sequence[hardware.Slot], work: MissingWork, options: WorkerOptions
) -> Forecast:
    return estimate(work.model_copy(update={"units": _spread(work.units)}), options, slots)


def _warn_if_slow(plan: Plan) -> None:
    if is_slow_on_cpu(plan, hardware.usable_cores()):
        say(
            f"{plan.study.name} may take days or weeks on this machine's CPU. Measure it with "
            "--estimate, try it in minutes with --smoke, send it to GPUs with --cluster, "
            "or run a laptop spec: quickstart, sine_laptop or omniglot_laptop."
        )


def find_queued(plan: Plan) -> set[str]:
    unfinished = plan.unfinished()
    queue = Queue(plan.store, unfinished)
    for warning in queue.warnings:
        say(warning)
    return queue.covering(unfinished)


def plan_json(plan: Plan, queued: Collection[str] = (), **more: object) -> str:
    return json.dumps({"study": plan.study.name, **plan.counts(queued), **more})


def plan_table(plan: Plan, queued: Collection[str]) -> str:
    selected = {run.id for unit in plan.units for run in unit.evaluations}
    rows: dict[str, set[str]] = {}
    for run in plan.manifest["runs"]:
        if run["id"] in selected:
            rows.setdefault(f"{run['pretrain']} (pretraining)", set()).add(run["pretraining_id"])
            rows.setdefault(f"{run['pretrain']}/{run['online']}", set()).add(run["id"])
    counts = {name: Counter(plan.state(i, queued) for i in ids) for name, ids in rows.items()}
    counts |= {f"All {kind}": Counter(of_kind) for kind, of_kind in plan.counts(queued).items()}
    body = ((name, *(count[state] for state in _STATES)) for name, count in counts.items())
    return as_table([(plan.study.name, *_STATES), *body])


def show_estimate(
    request: Request, plan: Plan, make: Callable[[MissingWork, WorkerOptions], Forecast]
) -> int:
    work = MissingWork.of(plan)
    found = Forecast(study=work.study, workers=0)
    if work.units:
        found = make(work, request.worker_options(plan))
    else:
        say(f"{work.study}: nothing to estimate, every run is done.")
    if work.units or request.as_json:
        typer.echo(found.model_dump_json() if request.as_json else found.table())
    return int(any(arm.failure for arm in found.arms.values()))


def _run(request: Request, plan: Plan, slots: Sequence[hardware.Slot]) -> int:
    plan.store.write_manifest(plan.manifest)
    if request.as_json:
        typer.echo(plan_json(plan))
    if not (pending := plan.unfinished()):
        request.say_finished(plan)
        return 0
    name, device = plan.study.name, slots[0].device
    say(f"{name}: {len(pending)} runs to do, {len(slots)} at a time on {device}.")
    if device == "cpu":
        _warn_if_slow(plan)
    units = _spread(plan.missing()) if len(slots) > 1 else plan.missing()
    order = JobOrder(units=units, settings=request.worker_options(plan))
    progress = StudyProgress(plan.store, pending)
    with Ledger(plan.store).running_here(name, order) as marks, progress.showing:
        pool = Pool(order, slots, **marks)
        stopped_by = pool.run(progress)
    for run_id, cause in pool.failed.items():
        say(f"Failed: {order.labels[run_id]}: {cause}\n  Log: {plan.store.log(run_id)}")
    if stopped_by:
        say("Stopped. The same command resumes from the checkpoints.")
        return INTERRUPTED_STATUS
    if not pool.failed:
        request.say_finished(plan)
    return 1 if pool.failed else 0
