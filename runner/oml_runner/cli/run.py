"""`oml-run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oml_runner.core.console.commands import RESULTS, Device, Results, make_app
from oml_runner.core.errors import InputError

app = make_app()


@app.command()
def run(
    context: typer.Context,
    spec: Annotated[str, Argument(metavar="SPEC", help="A TOML file, or a shipped spec's name.")],
    cluster: Annotated[
        str, Option(metavar="NAME|FILE", help="`local`, `slurm`, or a site profile.")
    ] = "local",
    results: Results = RESULTS,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", envvar="OML_DATA", help="The data set's folder, or its parent."),
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the spec.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Run only this pretraining arm.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Validate and show the plan.")] = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Time a few steps, and forecast the hours and memory.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print the plan as JSON.")] = False,
    smoke: Annotated[bool, Option("--smoke", help="Try every arm on tiny budgets.")] = False,
    pdb: Annotated[
        bool, Option("--pdb", help="Run in this process under the debugger, and store nothing.")
    ] = False,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Local workers [default: one per GPU or core].")
    ] = None,
    device: Device = "auto",
    graphs: Annotated[bool, Option(help="On a GPU, replay steps as CUDA graphs.")] = True,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write events into RESULTS/tensorboard.")
    ] = False,
    with_weights: Annotated[
        bool,
        Option("--with-weights", help="Train deleted weights again, also if no run needs them."),
    ] = False,
    wait: Annotated[
        bool, Option("--wait", help="Follow the cluster's jobs, and exit with their outcome.")
    ] = False,
) -> None:
    """Run whatever is missing of a study. The same command resumes it."""
    if estimate and dry_run:
        raise InputError("--estimate runs a few steps, so it doesn't go with --dry-run.")
    others = {
        "--cluster": cluster != "local",
        "--dry-run": dry_run,
        "--estimate": estimate,
        "--json": as_json,
        "--jobs": jobs not in (None, 1),
        "--tensorboard": tensorboard,
        "--with-weights": with_weights,
        "--wait": wait,
    }
    if pdb and (given := [flag for flag, is_given in others.items() if is_given]):
        why = "--pdb makes the runs one by one in this process and stores nothing"
        raise InputError(f"{why}, so it doesn't go with {' or '.join(given)}.")
    from oml_runner.run.launch import Request, run_here

    request = Request(**{name: flag for name, flag in context.params.items() if flag is not None})
    if pdb:
        from oml_runner.run.debugging import debug

        raise typer.Exit(debug(request))
    if cluster == "local":
        raise typer.Exit(run_here(request))
    from oml_runner.run.slurm.launch import run_on_cluster

    raise typer.Exit(run_on_cluster(request))
