"""Read a stored config as JSON, without importing any own code that it names."""

import functools
import typing
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from oml_runner.core.mistakes import Key
from oml_runner.core.registry import Registry
from oml_runner.core.settings import Settings
from oml_runner.study.configs import RunConfig

_Holder = Registry | type[Settings]


def completed(stored: Any, holder: _Holder | None = RunConfig) -> Any:
    """Return a run's config with each `Added` key that it lacks, at the value that the run had."""
    if isinstance(stored, list) and holder:
        return [completed(entry, holder) for entry in stored]
    if not (isinstance(stored, dict) and holder):
        return stored
    model = _class_of(stored, holder)
    table, holders = to_jsonable_python(model.earlier_values()) | stored, _holders(model)
    names = [name for name in holders | table if name in table]  # They keep the class's order.
    return {name: completed(table[name], holders.get(name)) for name in names}


def built_in_values(
    stored: Any, holder: _Holder | None = RunConfig, key: Key = ()
) -> Iterator[tuple[Key, Any]]:
    """Yield a run's values of the built-in keys, and none of the keys that own code adds."""
    if isinstance(stored, list) and holder:
        for position, entry in enumerate(stored):
            yield from built_in_values(entry, holder, (*key, position))
    elif isinstance(stored, dict) and holder:
        for name, inner in _holders(_class_of(stored, holder)).items():
            yield from built_in_values(stored.get(name), inner, (*key, name))
    else:
        yield key, stored


def _class_of(stored: dict[str, Any], holder: _Holder) -> type[Settings]:
    """Return the table's class. An own kind's keys tell which built-in class it extends."""
    if not isinstance(holder, Registry):
        return holder
    if known := holder.built_in.get(str(stored.get("kind"))):
        return known
    classes = [c for k in holder.built_in.values() for c in k.__mro__ if issubclass(c, holder.base)]
    return max(
        (c for c in classes if c.model_fields.keys() <= (c.earlier_values() | stored).keys()),
        key=lambda c: (len(c.model_fields.keys() & stored), -len(c.model_fields)),
        default=holder.base,
    )


@functools.cache
def _holders(model: type[Settings]) -> dict[str, _Holder | None]:
    """Return for each key what kind of table it holds, or None for a simple value."""
    found = {}
    for name, field in model.model_fields.items():
        parts = [*field.metadata, *_parts(field.annotation)]
        tables = (part for part in parts if Settings in getattr(part, "__mro__", ()))
        found[name] = next((p for p in parts if isinstance(p, Registry)), next(tables, None))
    return found


def _parts(annotation: object) -> list[Any]:
    return [annotation, *(part for inner in typing.get_args(annotation) for part in _parts(inner))]
