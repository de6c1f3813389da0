"""`oml-jobs`."""

import json
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from oml_runner.core.console.commands import RESULTS, AsJson, Device, Results, make_app
from oml_runner.core.console.messages import say
from oml_runner.core.errors import OmlError

app = make_app(help="Follow, read and stop the runs in a results folder, on SLURM or here.")

RunName = Annotated[
    str, Argument(metavar="RUN", help="The start of an id, or a label such as 'oml/sgd seed=0'.")
]
InStudy = Annotated[str | None, Option(metavar="NAME", help="Look in this study only.")]

_CLEAR_SCREEN = "\033[H\033[2J"


@app.command()
def status(
    study: Annotated[str | None, Argument(metavar="[STUDY]", help="Left out: all.")] = None,
    results: Results = RESULTS,
    as_json: AsJson = False,
    watch: Annotated[bool, Option("--watch", help="Repeat until no run is left to end.")] = False,
    every_run: Annotated[bool, Option("--all", help="Don't shorten the lists of runs.")] = False,
) -> None:
    """Show what is done, running, queued and failed, and why."""
    from oml_runner.run.jobs import report, states

    store = states.open_results(results, study)
    observer = states.Observer(store)
    for seen in observer.follow(lambda: states.readable_runs(store, study)):
        if as_json:
            typer.echo(json.dumps({"studies": report.as_json(seen)}))
        else:
            clear = _CLEAR_SCREEN if watch and sys.stdout.isatty() else ""
            typer.echo(clear + report.as_text(seen, every_run=every_run))
        for warning in observer.warnings:
            say(warning)
        if not watch:
            break


@app.command()
def logs(
    run: RunName, study: InStudy = None, results: Results = RESULTS, as_json: AsJson = False
) -> None:
    """Show a run's log, and its job's if the run isn't done."""
    from oml_runner.run.jobs import one_run, states

    store = states.open_results(results, study)
    found = one_run.find_run(states.readable_runs(store, study), run)
    (state,) = states.Observer(store).look([found])
    texts = one_run.logs_of(store, state)
    if as_json:
        entry = {"id": found.id, "label": found.label, "state": state.phase, "logs": texts}
        typer.echo(json.dumps(entry))
        return
    say(": ".join(filter(None, [f"{found.id} {found.label}", state.phase, state.detail])))
    for path, text in texts.items():
        say(f"==> {path}")
        typer.echo(text, nl=False)
    if not texts:
        say("It has no log yet.")


@app.command()
def cancel(
    study: Annotated[str, Argument(metavar="STUDY", help="The name that `status` shows.")],
    results: Results = RESULTS,
    as_json: AsJson = False,
    outdated: Annotated[
        bool, Option("--outdated", help="Only the jobs of earlier versions of its spec.")
    ] = False,
    grace: Annotated[
        float, Option(min=0, metavar="SECONDS", help="The time before a local run is killed.")
    ] = 20,
) -> None:
    """Stop one study's jobs. They checkpoint, so oml-run resumes them."""
    from oml_runner.run.jobs import cancel, states

    store = states.open_results(results, study)
    outcome = cancel.cancel(store, study, grace, only_outdated=outdated)
    if as_json:
        stopped = [job.id or job.title for job in outcome.stopped]
        kept = {job.id or job.title: studies for job, studies in outcome.kept.items()}
        typer.echo(json.dumps({"study": study, "cancelled": stopped, "kept": kept}))
    if outcome.stopped or not (outcome.survivors or outcome.out_of_reach):
        say(f"{study}: cancelled {len(outcome.stopped)} job(s).")
    if others := sorted({name for studies in outcome.kept.values() for name in studies}):
        say(
            f"Kept {len(outcome.kept)} job(s) for {', '.join(others)}. "
            "They stop when every study that needs them is cancelled."
        )
    if titles := ", ".join(job.title for job in outcome.survivors):
        raise OmlError(
            f"Couldn't end {titles}, or what it started. It may be another user's, or stuck "
            "on a disk or a device. Run this command again to see whether it has gone."
        )
    if titles := ", ".join(job.title for job in outcome.out_of_reach):
        raise OmlError(
            f"Can't stop {titles} from here. Run this command on that machine, as its user."
        )


@app.command()
def rerun(
    run: RunName,
    study: InStudy = None,
    results: Results = RESULTS,
    device: Device = "auto",
    trust_code: Annotated[
        bool, Option("--trust-code", help="Also run stored code that someone else started.")
    ] = False,
) -> None:
    """Repeat one failed run in this process, with its log on the terminal."""
    from oml_runner.run.jobs import one_run, states

    store = states.open_results(results, study)
    found = one_run.find_run(states.readable_runs(store, study), run)
    raise typer.Exit(one_run.rerun(store, found, device, trust_code=trust_code))
