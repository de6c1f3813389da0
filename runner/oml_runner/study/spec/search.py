"""The points that axes span: grids multiply, zipped axes advance together, draws are joint."""

import itertools
import math
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from more_itertools import map_reduce
from pydantic import Field

from oml_runner.core.mistakes import Key, Mistake
from oml_runner.core.settings import Natural, Settings
from oml_runner.io.toml_file import Table, as_toml, dotted
from oml_runner.study.spec.axes import Axis, comparable, repeated

Point = dict[Key, Any]

MAX_DRAWS = 10_000


class ArmSearch(Settings, extra="ignore"):
    """The keys with which an arm steers its search. They are no part of any id."""

    draws: Annotated[int, Field(ge=1, le=MAX_DRAWS)] | None = None
    """How often the arm's random settings are drawn. Raising it keeps the earlier draws."""
    draw_seed: Natural = 0
    """Another number gives other draws."""
    exclude: list[Table] = Field(default=[])
    """Points to leave out. Each table gives the values of some axes."""


@dataclass(frozen=True)
class Search:
    """The search of one pair of arms. Keys are those of a run's tables, as in `pretrain.lr`."""

    axes: Sequence[Axis]
    arms: Mapping[str, ArmSearch]
    """Each arm's keys, under `pretrain` and `online`."""
    whole: Collection[Key] = ()
    """The ranges that give integers."""

    def drawn_by(self, axis: Axis) -> str:
        """Return the arm whose `draws` count for this axis."""
        after_pretraining = axis.key[0] == "evaluation" and self.arms["online"].draws
        return "online" if axis.key[0] == "online" or after_pretraining else "pretrain"

    def mistakes(self) -> Iterator[Mistake]:
        """Yield what keeps the points from being counted."""
        for group in self._groups:
            first = group[0]
            if first.is_drawn:
                if not self.arms[self.drawn_by(first)].draws:
                    fix = "Add draws = 10, or another number, to the arm"
                    yield Mistake(first.key, f"is drawn, but its arm doesn't say how often. {fix}")
            elif unequal := [axis for axis in group if len(axis.values) != len(first.values)]:
                other = f"{first.key[-1]}, with which it is zipped, has {len(first.values)}"
                yield Mistake(unequal[0].key, f"has {len(unequal[0].values)} values, but {other}")
            elif len(group) > 1 and (repeats := repeated(self._rows(group))):
                yield Mistake(first.key, f"its zipped axes give {as_toml(repeats[0])} twice")

    def count(self) -> int:
        """Return the number of points before any is excluded."""
        return math.prod(map(len, self._dimensions))

    def points(self) -> Iterator[Point]:
        """Yield the points that aren't excluded. The last axis varies fastest."""
        return filter(self._is_kept, self._all_points())

    def probes(self) -> Iterator[Point]:
        """Yield a few points, which between them hold every value, and so show most mistakes.

        Where that still leaves a small part of the grid, they hold every pair of values too.
        """
        varied = [rows for rows in self._dimensions if len(rows) > 1]
        first = next(self._all_points())
        for some in itertools.combinations(varied, 2 if len(varied) > 2 else min(len(varied), 1)):
            points = (first | dict(ChainMap(*rows)) for rows in itertools.product(*some))
            yield from filter(self._is_kept, points)

    def matching_exclusions(self) -> Iterator[Key]:
        """Yield the keys of the `exclude` entries that leave out a point."""
        for key, values in self._exclusions.items():
            varied = [rows for rows in self._dimensions if rows[0].keys() & values.keys()]
            if all(any(_holds(row, values) for row in rows) for rows in varied):
                yield key

    def names_in(self, arm: str) -> dict[str, Key]:
        """Return the axes, as an `exclude` entry of this arm spells them."""
        return {dotted(axis.key).removeprefix(f"{arm}."): axis.key for axis in self.axes}

    @cached_property
    def _groups(self) -> list[list[Axis]]:
        """The axes that advance together."""

        def name(axis: Axis) -> object:
            return ("drawn", self.drawn_by(axis)) if axis.is_drawn else axis.zip or id(axis)

        return list(map_reduce(self.axes, name).values())

    @cached_property
    def _dimensions(self) -> list[list[Point]]:
        """The distinct combinations of values that each group takes."""
        dimensions = []
        for group in self._groups:
            distinct = {comparable(row): row for row in self._rows(group)}.values()
            keys = [axis.key for axis in group]
            dimensions.append([dict(zip(keys, row, strict=True)) for row in distinct])
        return dimensions

    def _rows(self, group: list[Axis]) -> Iterator[list[Any]]:
        return map(list, zip(*map(self._values, group), strict=True))

    def _values(self, axis: Axis) -> list[Any]:
        if not axis.is_drawn:
            return axis.values
        arm, whole = self.arms[self.drawn_by(axis)], axis.key in self.whole
        return [axis.draw(arm.draw_seed, index, whole=whole) for index in range(arm.draws or 0)]

    def _all_points(self) -> Iterator[Point]:
        for point in itertools.starmap(ChainMap, itertools.product(*self._dimensions)):
            yield {axis.key: point[axis.key] for axis in self.axes}

    @cached_property
    def _exclusions(self) -> dict[Key, Point]:
        """The `exclude` entries that name only axes of this pair of arms."""
        exclusions: dict[Key, Point] = {}
        for arm, search in self.arms.items():
            names = self.names_in(arm)
            for position, entry in enumerate(search.exclude):
                values = dict(flattened(entry, names))
                if values and values.keys() <= names.keys():
                    exclusions[arm, "exclude", position] = {names[n]: v for n, v in values.items()}
        return exclusions

    def _is_kept(self, point: Point) -> bool:
        return not any(_holds(point, values) for values in self._exclusions.values())


def flattened(table: Table, whole: Collection[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values under dotted names. The tables that `whole` names are values themselves."""
    for name, value in table.items():
        if isinstance(value, dict) and value and prefix + name not in whole:
            yield from flattened(value, whole, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _holds(point: Point, values: Point) -> bool:
    """Return whether they agree on every key that both have."""
    return all(comparable(point[key]) == comparable(values[key]) for key in point.keys() & values)
