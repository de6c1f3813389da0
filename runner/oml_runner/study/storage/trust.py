"""Find the code that a stored config would run, and whether this user has started it before.

The record lies in the user's cache, because anyone can write anything into a results folder.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oml_runner.core.own.reference import SOURCE_KEY, names_code
from oml_runner.io.cache import cache_folder
from oml_runner.io.toml_file import walk


def code_named_in(stored: object) -> Iterator[tuple[str, str | None]]:
    """Yield each `kind` that names code, with the id of its stored text. Nothing is imported."""
    for _, table in walk(stored):
        if isinstance(table, dict) and names_code(kind := table.get("kind")):
            yield kind, table.get(SOURCE_KEY)


def trust(stored: object) -> None:
    """Record that this user starts the code which these configs name."""
    for code in code_named_in(stored):
        with suppress(OSError):  # Without the record, the user is only asked again.
            _record(code).parent.mkdir(parents=True, exist_ok=True)
            _record(code).touch()


def untrusted_kinds(stored: object) -> list[str]:
    return sorted({code[0] for code in code_named_in(stored) if not _record(code).exists()})


def _record(code: tuple[str, str | None]) -> Path:
    return cache_folder() / "trusted" / hashlib.sha256(ascii(code).encode()).hexdigest()
