"""What the commands share: their options, and how an error becomes a message and an exit status."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from oml_runner.core.console.messages import say
from oml_runner.core.errors import OmlError, explain_os_error

INTERRUPTED_STATUS = 130
RESULTS = Path("results")

Results = Annotated[Path, typer.Option(metavar="DIR", help="The results folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]


class _App(typer.Typer):
    def command(self, *arguments: Any, **options: Any) -> Callable[[Any], Any]:
        register = super().command(*arguments, **options)
        return lambda function: register(reporting_errors()(function))


def make_app(**options: Any) -> typer.Typer:
    """Return an app whose commands all report their errors as messages."""
    return _App(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        **options,
    )


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except OmlError as error:
        say(f"Error: {error}")
        raise typer.Exit(error.exit_status) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        say(f"Error: {explain_os_error(error)}")
        _drop_unwritable_output()
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED_STATUS) from None


def _drop_unwritable_output() -> None:
    """Discard output that Python would try to write again as it exits, and complain of twice."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
