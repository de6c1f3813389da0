"""`oml-specs`."""

import json
import shlex
from typing import Annotated

import typer
from typer import Argument

from oml_runner.core.console.commands import make_app
from oml_runner.core.console.messages import say
from oml_runner.core.console.tables import as_table
from oml_runner.study.spec import shipped

app = make_app(help="Start your own spec or site profile from a shipped one.", no_args_is_help=True)

_WIDTH = 100


@app.command("list")
def list_shipped() -> None:
    """List the shipped specs, examples and site profiles."""
    headings: dict[shipped.Collection, str] = {
        "specs": "Specs (oml-run NAME):",
        "examples": "Examples of your own code (oml-run NAME):",
        "slurm": "Site profiles (--cluster NAME):",
    }
    for collection, heading in headings.items():
        rows = ((f"  {n}", shipped.description(collection, n)) for n in shipped.names(collection))
        typer.echo(f"{heading}\n{as_table(rows, 'left', _WIDTH)}\n")
    typer.echo("Copy one to edit it: oml-specs copy NAME [DEST]")


@app.command()
def copy(
    name: Annotated[str, Argument(metavar="NAME", help="A shipped spec, example or site profile.")],
    destination: Annotated[
        str | None,
        Argument(metavar="DEST", help="A file or folder [default: here; ./slurm for a profile]."),
    ] = None,
) -> None:
    """Copy a spec with all that it extends and its code, or a profile. Nothing is overwritten."""
    from oml_runner.study.spec.copying import collection_of, copy_shipped

    name = name.removesuffix(".toml")
    written = copy_shipped(name, destination)
    for path in written:
        typer.echo(path)
    own = shlex.quote(str(written[0]))
    arguments = own if collection_of(name) != "slurm" else f"SPEC --cluster {own}"
    say(f"Edit it, then check it with: oml-run {arguments} --dry-run")


@app.command()
def schema() -> None:
    """Print a JSON Schema of the spec file, for completion in editors.

    For Taplo or Even Better TOML, run `oml-specs schema > spec.schema.json`, and start each spec
    beside that file with the line `#:schema ./spec.schema.json`.
    """
    from oml_runner.study.spec.schema import spec_schema

    typer.echo(json.dumps(spec_schema(), indent=2))
