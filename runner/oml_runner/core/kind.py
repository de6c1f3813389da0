"""Data sets, layers, scenarios, methods and learners are kinds, built in or a user's own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from oml_runner.core.own.reference import Definition
from oml_runner.core.settings import Settings


class Facts(NamedTuple):
    """What a kind's `check` is told about the run."""

    input_shape: tuple[int, ...]
    features: int
    outputs: int
    """The number of outputs in the longest stream."""
    has_classes: bool
    """False for regression."""
    has_batch_norm: bool = False
    has_gate: bool = False
    batch_size: int = 1
    """The number of samples in each step of a stream."""


Kind = Settings
"""A table whose `kind` picks the class. The class's fields are the table's other keys."""


def own_kinds(value: object) -> Iterator[Kind]:
    """Yield each kind within a table that is a user's own."""
    if isinstance(value, Settings) and value.definition:
        yield value
    if isinstance(value, Settings | list):
        for entry in value if isinstance(value, list) else vars(value).values():
            yield from own_kinds(entry)


def definitions(value: object) -> list[Definition]:
    """Return where each of the user's own kinds within a table is defined."""
    return [kind.definition for kind in own_kinds(value) if kind.definition]
