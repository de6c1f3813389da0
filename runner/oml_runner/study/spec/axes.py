"""The axes that a spec writes in place of a value: grids, and ranges or lists to draw from."""

import math
import random
import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard

from more_itertools import duplicates_everseen

from oml_runner.core.errors import suggest
from oml_runner.core.mistakes import Key
from oml_runner.io.toml_file import Table, as_toml, dotted
from oml_runner.study.roles import Role

RANGES = ("uniform", "log_uniform")
FORMS = ("grid", "choice", *RANGES)
OPTIONS = ("zip", "role")
SCENARIO = ("evaluation", "scenario")
ROLES: tuple[Role, ...] = typing.get_args(Role)
_DIGITS = 4


@dataclass(frozen=True)
class Axis:
    key: Key
    form: str
    values: list[Any]
    """The values of a grid or a choice, or the two ends of a range."""
    zip: str = ""
    role: Role | None = None

    @property
    def is_drawn(self) -> bool:
        return self.form != "grid"

    def draw(self, seed: int, index: int, *, whole: bool) -> Any:
        """Return the value in draw number `index`. `whole` asks a range for an integer.

        It depends on no other axis, nor on the number of draws, so a search can grow.
        """
        # Python keeps this generator's first number the same in every version.
        share = random.Random(f"{seed}/{dotted(self.key)}/{index}").random()
        if self.form == "choice":
            return self.values[int(share * len(self.values))]
        low, high = self.values
        top = high + 1 if whole else high
        if self.form == "log_uniform":
            value = math.exp(math.log(low) + share * (math.log(top) - math.log(low)))
        else:
            value = low + share * (top - low)
        if whole:
            return min(max(math.floor(value), low), high)
        # It is rounded, so that labels are short and ids don't depend on a machine's logarithm.
        narrowness = max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))
        return float(min(max(float(f"{value:.{_DIGITS + narrowness}g}"), low), high))


def form_of(value: object) -> str | None:
    """Return which of `FORMS` the value is written in, if any."""
    if not isinstance(value, dict):
        return None
    if "grid" in value:
        return "grid"
    # An arm's label, or a setting of a user's own kind, may share a draw's name.
    forms = (f for f in FORMS if f in value and not isinstance(value[f], dict))
    return None if "kind" in value else next(forms, None)


def is_axis(value: object) -> TypeGuard[Table]:
    return form_of(value) is not None


def merge(base: Table, override: Table, key: Key = ()) -> Table:
    """Merge tables key by key, and axes of one form too. Anything else replaces."""
    kinds = base.get("kind"), override.get("kind")
    if key[-2:] == SCENARIO and all(isinstance(k, str) for k in kinds) and kinds[0] != kinds[1]:
        return override  # The keys of one scenario mean nothing to another.
    return base | {
        name: merge(base[name], value, (*key, name)) if _merges(base.get(name), value) else value
        for name, value in override.items()
    }


def _merges(base: object, override: object) -> bool:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return False
    if form := form_of(base):
        return bool(override) and override.keys() <= {form, *OPTIONS}
    return not is_axis(override)


def written_axes(value: object, key: Key = ()) -> Iterator[tuple[Key, Table]]:
    """Yield every outermost axis, with its key."""
    if is_axis(value):
        yield key, value
    elif isinstance(value, dict | list):
        for part, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from written_axes(child, (*key, part))


def find_axes(table: Table) -> list[Axis]:
    """Return the table's axes, which must be free of mistakes."""
    found = ((key, str(form_of(axis)), axis) for key, axis in written_axes(table))
    return [Axis(key, form, a[form], a.get("zip", ""), a.get("role")) for key, form, a in found]


def axis_mistake(axis: Table) -> str | None:
    form = str(form_of(axis))
    values = axis[form]
    options = OPTIONS if form == "grid" else ("role",)
    if axis.keys() - {form, *options} or not isinstance(values, list):
        example = "[low, high]" if form in RANGES else "[first, second]"
        written = f"a {'grid' if form == 'grid' else 'draw'} is written {{ {form} = {example} }}"
        return f"{written}, with no other key but {' and '.join(options)}"
    if not isinstance(axis.get("zip", ""), str):
        return 'zip is a name that axes share, as in zip = "episode"'
    if (role := axis.get("role", ROLES[0])) not in ROLES:
        return f"unknown role {as_toml(role)}. {suggest(str(role), ROLES)}"
    if form in RANGES:
        return _range_mistake(form, values)
    if not values:
        return f"the {form} is empty. List at least one value"
    if any(written_axes(values)):
        return f"a {form} can't hold another grid or a draw"
    # Zipped values may repeat, so long as their combinations don't.
    if not axis.get("zip") and (repeats := repeated(values)):
        return f"the {form} lists {as_toml(repeats[0])} twice"
    return None


def _range_mistake(form: str, ends: list[Any]) -> str | None:
    if len(ends) != 2 or not all(type(end) in (int, float) and abs(end) < 1e300 for end in ends):
        return f"{form} takes two finite numbers, [low, high]. For a list of values, write choice"
    if not ends[0] < ends[1] or math.isclose(*ends):
        return f"the range {as_toml(ends)} is empty. Its first end must be the lower one"
    if form == "log_uniform" and ends[0] <= 0:
        return "the ends of log_uniform must be above 0"
    return None


def repeated(values: Iterable[Any]) -> list[Any]:
    """Return the values that equal an earlier one."""
    return list(duplicates_everseen(values, key=comparable))


def comparable(value: object) -> object:
    """Return a hashable value that is equal for equal settings: 1 is 1.0, but it isn't true."""
    if isinstance(value, dict):
        return frozenset((name, comparable(child)) for name, child in value.items())
    if isinstance(value, list):
        return tuple(map(comparable, value))
    return (bool, value) if isinstance(value, bool) else value


def at_point(table: Table, point: dict[Key, Any]) -> Table:
    """Return a copy of `table` with the point's values in place of its axes."""
    for key, value in point.items():
        table = _replaced(table, key, value)
    return table


def _replaced(container: Any, key: Key, value: object) -> Any:
    copy = container.copy()
    copy[key[0]] = _replaced(container[key[0]], key[1:], value) if key[1:] else value
    return copy
