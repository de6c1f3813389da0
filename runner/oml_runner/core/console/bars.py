"""Tell the user about slow work: a bar on a terminal, a line of text anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from oml_runner.core.console.messages import say


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each further amount of `total` that is done."""
    console = Console(stderr=True)
    if not console.is_terminal:
        say(description)
        yield lambda _: None
        return
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console) as bar:
        row = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(row, amount)
