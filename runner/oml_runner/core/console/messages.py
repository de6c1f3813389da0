"""Lines for the user. Results go to standard output, and all else to standard error."""

import functools
import sys
from collections.abc import Sequence

from rich import filesize


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@functools.cache
def say_once(message: str) -> None:
    """Say what would otherwise be repeated for each grid point."""
    say(message)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    return filesize.decimal(int(count))


def abridged(lines: Sequence[str], most: int, hint: str = "") -> list[str]:
    """Return at most so many of the lines, and then one that counts the others."""
    return [*lines[:most], *([f"... and {len(lines) - most:,} more{hint}"] if lines[most:] else [])]
