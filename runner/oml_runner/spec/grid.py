"""Merge tables, and find, count and expand the `{ grid = [...] }` axes in them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard

from oml_runner.kinds.mistakes import Key
from oml_runner.spec.toml_file import Table, as_toml


@dataclass(frozen=True)
class Axis:
    key: Key
    values: list[Any]


def is_grid(value: object) -> TypeGuard[Table]:
    return isinstance(value, dict) and "grid" in value


def merge(base: Table, override: Table) -> Table:
    """Tables merge key by key. Lists, grids and plain values replace."""
    merged = dict(base)
    for name, value in override.items():
        both_tables = all(isinstance(v, dict) and not is_grid(v) for v in (base.get(name), value))
        merged[name] = merge(base[name], value) if both_tables else value
    return merged


def grids(value: object, key: Key = ()) -> Iterator[tuple[Key, Table]]:
    """Every outermost grid, with its key."""
    if is_grid(value):
        yield key, value
    elif isinstance(value, dict | list):
        for part, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from grids(child, (*key, part))


def grid_mistake(grid: Table) -> str | None:
    values = grid["grid"]
    if len(grid) > 1 or not isinstance(values, list):
        return "a grid is written { grid = [first, second] }, with no other key"
    if not values:
        return "the grid is empty. List at least one value"
    if any(grids(values)):
        return "a grid can't hold another grid"
    seen = set()
    for value in values:
        if (mark := _comparable(value)) in seen:
            return f"the grid lists {as_toml(value)} twice"
        seen.add(mark)
    return None


def _comparable(value: object) -> object:
    if isinstance(value, dict):
        return frozenset((name, _comparable(child)) for name, child in value.items())
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return repr(value) if isinstance(value, bool) else value


def find_axes(table: Table) -> list[Axis]:
    return [Axis(key, grid["grid"]) for key, grid in grids(table)]


def count_points(axes: list[Axis]) -> int:
    return math.prod(len(axis.values) for axis in axes)


def points(axes: list[Axis]) -> Iterator[dict[Key, Any]]:
    """Every combination of the axes' values. The last axis varies fastest."""
    for values in itertools.product(*(axis.values for axis in axes)):
        yield {axis.key: value for axis, value in zip(axes, values, strict=True)}


def probes(axes: list[Axis]) -> Iterator[dict[Key, Any]]:
    """A few of the points, which between them hold every value, and so show most mistakes.

    Where that still leaves a small part of the grid, they hold every pair of values too.
    """
    varied = [axis for axis in axes if len(axis.values) > 1]
    first = {axis.key: axis.values[0] for axis in axes}
    for chosen in itertools.combinations(varied, 2 if len(varied) > 2 else min(len(varied), 1)):
        for values in points(list(chosen)):
            yield first | values


def at_point(table: Table, point: dict[Key, Any]) -> Table:
    """A copy of `table` with the point's values in place of its grids."""
    for key, value in point.items():
        table = _replaced(table, key, value)
    return table


def _replaced(container: Any, key: Key, value: object) -> Any:
    copy = container.copy()
    copy[key[0]] = _replaced(container[key[0]], key[1:], value) if key[1:] else value
    return copy
