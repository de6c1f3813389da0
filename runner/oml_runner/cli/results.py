"""`oml-results`."""

import json
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oml_runner.core.console.commands import RESULTS, AsJson, Results, make_app
from oml_runner.core.console.messages import abridged, say, size

app = make_app(help="List, share, join and tidy the studies in a results folder.")

_LINES_SHOWN = 20


@app.command("list")
def list_command(results: Results = RESULTS, as_json: AsJson = False) -> None:
    """Show the studies, their progress and their size on disk."""
    from oml_runner.core.console.tables import as_table
    from oml_runner.run.housekeeping.listing import list_studies, size_of
    from oml_runner.run.jobs.states import open_results

    store = open_results(results)
    studies, total = list(list_studies(store)), size_of([store.root])
    if as_json:
        typer.echo(json.dumps({"studies": list(map(asdict, studies)), "bytes": total}))
        return
    readable = (study for study in studies if not study.problem)
    typer.echo(as_table((s.study, f"{s.done:,}/{s.runs:,} runs", size(s.bytes)) for s in readable))
    for study in filter(lambda study: study.problem, studies):
        typer.echo(f"{study.study}: {study.problem}")
    typer.echo(f"The folder takes {size(total)}. A shared run counts for each of its studies.")


@app.command()
def export(
    study: Annotated[str, Argument(metavar="STUDY", help="The name that `list` shows.")],
    results: Results = RESULTS,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The archive [default: STUDY.zip].")
    ] = None,
    weights: Annotated[bool, Option("--weights", help="Include the trained weights.")] = False,
    allowed: Annotated[
        list[str] | None,
        Option("--allow", metavar="TEXT", help="A name or a home folder that may stay in it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write one archive with the spec, own code, results and versions, and none of your paths."""
    from oml_runner.run.housekeeping.export import export as export_study
    from oml_runner.run.jobs.states import open_results

    archive = (out or Path(f"{study}.zip")).expanduser()
    done = export_study(
        open_results(results, study), study, archive, allowed or [], with_weights=weights
    )
    typer.echo(json.dumps(asdict(done), default=str) if as_json else done.archive)
    counts = f"{done.results:,} result(s) and {done.weights:,} file(s) of weights"
    say("\n".join([f"{study}: {counts}, in {size(archive.stat().st_size)}.", *done.notes]))


@app.command()
def merge(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A results folder, or an export.")],
    results: Results = RESULTS,
    suffix: Annotated[
        str, Option(metavar="TEXT", help="Add this to the names of its studies.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Take in another folder's or an archive's finished runs. Nothing finished is overwritten."""
    from oml_runner.run.housekeeping.merge import merge as merge_into
    from oml_runner.study.storage.store import Store

    store = Store(results.expanduser().absolute())
    done = merge_into(store, source.expanduser(), suffix)
    if as_json:
        typer.echo(json.dumps(asdict(done)))
    conflicts = [f"Conflict: {name} differs. Yours is kept." for name in done.conflicts]
    for lines in (done.refused, conflicts):
        for line in _abridged(lines):
            say(line)
    if any(name.startswith("studies/") for name in done.conflicts):
        say("To take in their study under another name, repeat this with --suffix=-theirs")
    say(
        f"Added {len(done.added):,} file(s), and replaced {len(done.replaced):,} that were "
        f"damaged or unfinished. {len(done.present):,} were here already, "
        f"{len(done.conflicts):,} conflict, and {len(done.refused):,} were refused."
    )
    raise typer.Exit(1 if done.conflicts or done.refused else 0)


@app.command()
def clean(
    results: Results = RESULTS,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what no study needs and no job uses, and delete it when confirmed."""
    from oml_runner.run.housekeeping.clean import delete, unneeded
    from oml_runner.run.housekeeping.listing import size_of
    from oml_runner.run.jobs.states import open_results

    store = open_results(results)
    found = unneeded(store)
    names = {p: str(p.relative_to(store.root)) for paths in found.values() for p in paths}
    total = size_of(names)
    for what, paths in {} if as_json else found.items():
        typer.echo(f"{what}: {len(paths):,}, {size(size_of(paths))}")
        typer.echo("\n".join(f"  {line}" for line in _abridged([names[p] for p in paths])))
    may_ask = names and sys.stdin.isatty() and not as_json
    confirmed = yes or (may_ask and typer.confirm(f"Delete these {size(total)}?"))
    deleted = [names[path] for path in delete(store, names)] if confirmed else []
    if as_json:
        typer.echo(json.dumps({"unneeded": [*names.values()], "bytes": total, "deleted": deleted}))
    if not names:
        say("There is nothing to delete.")
    elif confirmed:
        say(f"Deleted {len(deleted):,} file(s) and folder(s).")
    else:
        command = shlex.join(["oml-results", "clean", "--results", str(results), "--yes"])
        say(f"Nothing was deleted. To delete these {size(total)}: {command}")


def _abridged(lines: list[str]) -> list[str]:
    return abridged(lines, _LINES_SHOWN, ". --json lists all.")
