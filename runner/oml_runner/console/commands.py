"""What the commands share: their look, and how an error becomes a message and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from oml_runner.console.messages import say
from oml_runner.errors import OmlError

INTERRUPTED_STATUS = 130


def make_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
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
        say(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED_STATUS) from None
