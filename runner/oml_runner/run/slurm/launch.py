"""What `oml-run --cluster` does once its flags are parsed."""

import shutil
from functools import partial

import typer

from oml_runner.core.console.messages import say
from oml_runner.core.errors import InputError, OmlError
from oml_runner.run.jobs import report
from oml_runner.run.jobs.ledger import new_name
from oml_runner.run.jobs.states import Observer, runs_of
from oml_runner.run.launch import Request, find_queued, plan_json, plan_table, show_estimate
from oml_runner.run.slurm.estimate import estimate_in_job
from oml_runner.run.slurm.packing import pack
from oml_runner.run.slurm.sbatch import Executor
from oml_runner.run.slurm.script import Script
from oml_runner.run.slurm.snapshot import Snapshot
from oml_runner.run.slurm.submit import Site, submit
from oml_runner.study.planning.plan import Plan


def run_on_cluster(request: Request) -> int:
    """Show, time or submit the study, and return the exit status."""
    if request.jobs is not None:
        raise InputError("--jobs is for local runs. On a cluster, set the profile's tasks_per_job.")
    site = Site.load(request.cluster, request.device, request.store.root)
    if request.dry_run:
        _preview(request, request.plan(site.capacity), site)
        return 0
    if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise InputError(
            f"There is no {missing[0]} here. Submit from a login node of the cluster, where you "
            "may need `module load slurm`, or leave out --cluster to run on this machine."
        )
    plan = request.plan(site.capacity)
    if request.estimate:
        return show_estimate(request, plan, partial(estimate_in_job, site))
    return _submit(request, plan, site)


def _preview(request: Request, plan: Plan, site: Site) -> None:
    """Show the plan, and the first array's script. The others differ in name, size and waiting."""
    profile, queued, script = site.profile, find_queued(plan), None
    sizes = [len(array.jobs) for array in pack(plan.missing(queued), profile, plan.done, queued)]
    gpu_hours = sum(sizes) * profile.gpus() * profile.time_minutes / 60
    if sizes:
        folder, code = plan.store.jobs() / new_name(plan.study.name), Snapshot(plan.store)
        script = Executor(Script(profile, folder, code.folder, sizes[0])).text()
    coming = {"jobs": sum(sizes), "gpu_hours": gpu_hours, "script": script}
    if request.as_json:
        typer.echo(plan_json(plan, queued, profile=str(site.path), **coming))
        return
    typer.echo(plan_table(plan, queued))
    if script:
        typer.echo(
            f"\n{script}\n{sum(sizes)} job(s) with {profile.gpus()} GPU(s) each for up to "
            f"{profile.time_minutes} min, from {site.path}.\n"
            f"At most {gpu_hours:,.1f} GPU hours. Each requeue adds up to one job's share."
        )


def _submit(request: Request, plan: Plan, site: Site) -> int:
    plan.store.write_manifest(plan.manifest)
    receipt, name = submit(plan, site, request.worker_options(plan)), plan.study.name
    ids = [sent.job_id(index) for sent in receipt.accepted for index in range(len(sent.jobs))]
    if request.as_json:
        typer.echo(plan_json(plan, receipt.queued, profile=str(site.path), job_ids=ids))
    else:
        for submission in receipt.accepted:
            last = len(submission.jobs) - 1
            typer.echo(f"Submitted job {submission.slurm_id}" + (f"_[0-{last}]" if last else ""))
    if receipt.refusal:
        raise OmlError(
            f"{receipt.refusal}\nThe profile is {site.path}. {len(ids)} job(s) were submitted and "
            f"{receipt.unsent_jobs} were not. The same command submits the rest."
        )
    if not plan.unfinished():
        request.say_finished(plan)
        return 0
    news = f"submitted {len(ids)} job(s)" if ids else "nothing to submit"
    if receipt.queued:
        news += f", {len(receipt.queued)} run(s) were queued already"
    say(f"{name}: {news}. Follow it with: {request.jobs_command('status', name)}")
    return _wait(request, plan) if request.wait else 0


def _wait(request: Request, plan: Plan) -> int:
    selected = {run.id for unit in plan.units for run in unit.runs}
    runs = [run for run in runs_of(plan.manifest) if run.id in selected]
    name, observer, shown = plan.study.name, Observer(plan.store), ""
    try:
        for states in observer.follow(lambda: runs):
            news = " ".join([f"{name}: {report.one_line(states)}.", *observer.warnings])
            if news != shown:
                say(shown := news)
    except KeyboardInterrupt:
        say(f"The jobs go on. Stop them with: {request.jobs_command('cancel', name)}")
        raise
    if all(state.phase == "done" for state in states):
        request.say_finished(plan)
        return 0
    say("\n".join(report.details(states)))
    say(f"Read a log with: {request.jobs_command('logs', 'ID')}. The same command tries again.")
    return 1
