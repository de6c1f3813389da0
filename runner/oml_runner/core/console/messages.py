"""Lines for the user. Results go to standard output, and all else to standard error."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@functools.cache
def say_once(message: str) -> None:
    """For what would otherwise be repeated for each grid point."""
    say(message)


def say_waiting() -> None:
    say("Waiting for another command that is submitting or cancelling in this results folder.")


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    """Of so many bytes."""
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= length:
            return f"{count / length:,.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


def count_table(title: str, columns: Sequence[str], rows: Mapping[str, Mapping[Any, int]]) -> str:
    width = max(map(len, [title, *rows]))
    lines = [title.ljust(width) + "".join(f"{column:>9}" for column in columns)]
    for name, counts in rows.items():
        lines.append(name.ljust(width) + "".join(f"{counts.get(c, 0):>9}" for c in columns))
    return "\n".join(lines)
