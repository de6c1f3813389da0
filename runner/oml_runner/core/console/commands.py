"""What the commands share: their look, and how an error becomes a message and an exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from oml_runner.core.console.messages import say
from oml_runner.core.errors import OmlError, explain_os_error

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
        say(f"Error: {explain_os_error(error)}")
        _drop_unwritable_output()
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED_STATUS) from None


def _drop_unwritable_output() -> None:
    """Python would try to write it again as it exits, and complain a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
