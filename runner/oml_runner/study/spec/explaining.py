"""Turn pydantic's validation errors into messages with a key and a likely fix."""

import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from typing import Any

from more_itertools import map_reduce
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from oml_runner.core.errors import suggest
from oml_runner.core.mistakes import Key, Mistake
from oml_runner.core.registry import Registry
from oml_runner.core.settings import Settings
from oml_runner.io.toml_file import Table, as_toml, holds
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec.axes import at_point, repeated
from oml_runner.study.spec.keys import alternatives, place_stray_key

ONE_VALUE_FIX = "For one value, write"
_MAX_EXPLAINED = 200
_MAX_TRIED = 20
_LONGEST_SHOWN = 60
_NO_SUCH_TYPE = "has a type that a spec can't give. Let the code take a string or a number"
_MESSAGES = {
    "missing": "is required",
    "own_code": "{cause}",
    "value_error": "{error}",
    "needs_python_object": _NO_SUCH_TYPE,
    "is_instance_of": _NO_SUCH_TYPE,
    "too_short": "is empty. Give it at least one entry",
    "too_long": "has more than the limit of {max_length:,} entries",
}

_Trial = Callable[..., bool]
"""Whether each of its arguments would be accepted in place of the bad value."""


def explain(
    error: ValidationError, model: type[Settings], table: Table, *, in_spec: bool = False
) -> list[Mistake]:
    """Return one mistake for each bad key of `table`. The advice for a spec knows its layout."""
    grids = in_spec and model is RunConfig
    by_key = map_reduce(error.errors()[:_MAX_EXPLAINED], partial(_key_in, model, table))

    def accepts(key: Key, *values: object) -> bool:
        """Return whether each value would do at this key. Only advice that was tried is given."""
        for value in values:
            changed = at_point(table, {key: value})
            try:
                model.model_validate(changed)
            except ValidationError as again:
                keys = (_key_in(model, changed, details) for details in again.errors())
                if any(other[: len(key)] == key for other in keys):
                    return False
        return True

    mistakes = []
    for key, errors in by_key.items():
        if errors[0]["type"] == "extra_forbidden":
            around, name = _model_around(model, table, key), str(key[-1])
            fix = place_stray_key(key, around) if in_spec else suggest(name, around.known_keys())
            mistakes.append(Mistake(key, f"unknown key. {fix}"))
        elif errors[0]["type"] == "unknown_kind":
            choices = errors[0]["ctx"]["choices"]
            message = _kind_message(_at(table, key[:-1]), choices, partial(accepts, key))
            mistakes.append(Mistake(key, message))
        elif grids and isinstance(key[-1], int) and isinstance(errors[0]["input"], list):
            fix = _as_grid(_at(table, key[:-1]), partial(accepts, key[:-1]))
            mistakes.append(Mistake(key[:-1], f"should be a list, not a list of lists{fix}"))
        else:
            could_be_grid = grids and isinstance(key[-1], str)
            tried = partial(accepts, key) if holds(table, key) else lambda *_: False
            mistakes.append(Mistake(key, _message(errors, could_be_grid, tried)))
    # A misspelt key also leaves the right one missing, which needs no second message.
    advice = " ".join(mistake.message for mistake in mistakes)
    return [m for m in mistakes if holds(table, m.key) or f"you mean {m.key[-1]!r}" not in advice]


def _key_in(model: type[Settings], table: Table, details: ErrorDetails) -> Key:
    """Return the error's location, without the names of union members that pydantic adds."""
    key: Key = ()
    for part in details["loc"]:
        if holds(table, (*key, part)):
            key = (*key, part)
        elif isinstance(_at(table, key), dict) and (
            part in _model_around(model, table, (*key, part)).model_fields
        ):
            return (*key, part)  # It isn't written, and a user's own default may be what is wrong.
    if details["type"] == "missing":
        return (*key, details["loc"][-1])
    return (*key, "kind") if details["type"] in ("unknown_kind", "own_code") else key


def _at(table: Any, key: Key) -> Any:
    return reduce(getitem, key, table)


def _kind_message(table: Table, kinds: list[str], accepts: _Trial) -> str:
    match table.get("kind"):
        case None:
            return f"is required. Choose from: {', '.join(kinds)}"
        case list(several):
            return f"should be one kind, not a list{_as_grid(several, accepts)}"
        case str(kind) if "." in kind:
            return f'unknown kind {_shown(kind)}. Your own code is named as in "mine.py:Name"'
        case kind:
            return f"unknown kind {_shown(kind)}. {suggest(str(kind), kinds)}"


def _message(errors: list[ErrorDetails], could_be_grid: bool, accepts: _Trial) -> str:
    first, given = errors[0], errors[0]["input"]
    if template := _MESSAGES.get(first["type"]):
        return template.format(**first.get("ctx", {}))
    if first["type"] in ("model_type", "dict_type", "model_attributes_type"):
        is_kind = could_be_grid and isinstance(given, str) and accepts({"kind": given})
        fix = f". Write {as_toml({'kind': given})}" if is_kind else ""
        return f"should be a table, not {_shown(given)}{fix}"
    wanted = " or ".join(dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in errors))
    message = f"should be {wanted.replace('a valid integer', 'an integer').replace('valid ', '')}"
    message += f", not {_shown(given)}"
    if could_be_grid and isinstance(given, list):
        return message + _as_grid(given, accepts)
    if first["type"] == "list_type" and isinstance(given, dict):
        return f"{message}. A list is written as a whole, in brackets"
    if could_be_grid and isinstance(given, dict):
        return f"{message}. A grid is written {{ grid = [first, second] }}"
    for advice, value in _repairs(given):
        if len(as_toml(value)) <= _LONGEST_SHOWN and accepts(value):
            return f"{message}. {advice} {as_toml(value)}"
    return message


def _repairs(given: object) -> Iterator[tuple[str, object]]:
    """Yield what may have been meant, after the words that advise it."""
    if isinstance(given, float) and given.is_integer():
        yield "Write", int(given)
        yield ONE_VALUE_FIX, [int(given)]
    if isinstance(given, str):
        for text in (given.lower(), given.replace(",", "."), f"[{given.strip('()')}]"):
            with suppress(tomllib.TOMLDecodeError, ValueError, RecursionError):
                yield "Write", tomllib.loads(f"value = {text}")["value"]
        yield "Write", given.lower()
        if "," in given:
            yield "Write", [part.strip() for part in given.split(",")]
    yield ONE_VALUE_FIX, [given]


def _as_grid(values: list[Any], accepts: _Trial) -> str:
    if not values or repeated(values) or not accepts(*values[:_MAX_TRIED]):
        return ""
    written = as_toml(values) if len(as_toml(values)) <= _LONGEST_SHOWN else "THE LIST"
    return f". To try each value, write {{ grid = {written} }}"


def _shown(value: object) -> str:
    text = as_toml(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[: _LONGEST_SHOWN - 3]}..."


def _model_around(model: type[Settings], table: Any, key: Key) -> type[Settings]:
    """Return the model of the table that holds `key`."""
    found: type[Settings] | Registry = model
    for part in key[:-1]:
        table = table[part]
        # A part that is no field is a label or a position, whose model is already at hand.
        if not isinstance(found, Registry) and (field := found.model_fields.get(str(part))):
            found = next(alternatives(field.rebuild_annotation()), found)
        if isinstance(found, Registry) and isinstance(table, dict):
            found = found.class_of(table.get("kind")) or found
    return found.base if isinstance(found, Registry) else found
