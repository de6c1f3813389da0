"""What `oml-run --cluster` does once its flags are parsed."""

import typer

from oml_runner.core.console.messages import say, say_waiting
from oml_runner.core.errors import InputError, OmlError
from oml_runner.run.jobs import report
from oml_runner.run.jobs.states import Observer, runs_of
from oml_runner.run.launch import Request, find_queued, plan_json, plan_table, show_estimate
from oml_runner.run.slurm import submit
from oml_runner.run.slurm.estimate import estimate_in_job
from oml_runner.run.slurm.submit import Receipt, Site
from oml_runner.study.planning.plan import Plan


def _site(request: Request, cluster: str) -> Site:
    if request.jobs is not None:
        raise InputError("--jobs is for local runs. On a cluster, set the profile's tasks_per_job.")
    return Site.load(cluster, request.device, request.store.root)


def preview(request: Request, cluster: str) -> int:
    site = _site(request, cluster)
    plan = request.plan(prepare=False, capacity=site.capacity)
    request.announce_changes(plan)
    queued = find_queued(plan)
    coming = submit.preview(plan, site, queued)
    if request.as_json:
        typer.echo(plan_json(plan, queued, profile=str(site.path), **coming._asdict()))
        return 0
    typer.echo(plan_table(plan, queued))
    if coming.script:
        typer.echo(f"\n{coming.script}")
        typer.echo(
            f"{coming.jobs} job(s) with {site.profile.gpus()} GPU(s) each for up to "
            f"{site.profile.time_minutes} min, from {site.path}.\n"
            f"At most {coming.gpu_hours:,.1f} GPU hours. Each requeue adds up to one job's share."
        )
    return 0


def estimate(request: Request, cluster: str) -> int:
    site = _site(request, cluster)
    submit.require_slurm()
    return show_estimate(
        request, lambda _, work, options: estimate_in_job(work, site, options), site.capacity
    )


def run(request: Request, cluster: str, *, wait: bool) -> int:
    site = _site(request, cluster)
    submit.require_slurm()
    plan = request.plan(prepare=True, capacity=site.capacity)
    request.announce_changes(plan)
    plan.store.write_manifest(plan.manifest)
    receipt = submit.submit(plan, site, request.settings(plan), say_waiting)
    _show(receipt, plan, site, as_json=request.as_json)
    name, sent = plan.study.name, sum(len(submission.jobs) for submission in receipt.accepted)
    if receipt.refusal:
        raise OmlError(
            f"{receipt.refusal}\nThe profile is {site.path}. {sent} job(s) were submitted and "
            f"{receipt.unsent_jobs} were not. The same command submits the rest."
        )
    if not plan.unfinished():
        say(f"{name}: nothing to do, every run is done. {request.analysis_hint}")
        return 0
    news = f"submitted {sent} job(s)" if sent else "nothing to submit"
    if receipt.queued:
        news += f", {len(receipt.queued)} run(s) were queued already"
    say(f"{name}: {news}. Follow it with: {request.jobs_command('status', name)}")
    return _wait(request, plan) if wait else 0


def _show(receipt: Receipt, plan: Plan, site: Site, *, as_json: bool) -> None:
    if as_json:
        ids = [s.job_id(index) for s in receipt.accepted for index in range(len(s.jobs))]
        typer.echo(plan_json(plan, receipt.queued, profile=str(site.path), job_ids=ids))
        return
    for submission in receipt.accepted:
        last = len(submission.jobs) - 1
        typer.echo(f"Submitted job {submission.slurm_id}" + (f"_[0-{last}]" if last else ""))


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
        say(f"{name}: done. {request.analysis_hint}")
        return 0
    say("\n".join(report.details(states)))
    say(f"Read a log with: {request.jobs_command('logs', 'ID')}. The same command tries again.")
    return 1
