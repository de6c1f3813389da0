"""Turn pydantic's validation errors into messages with a key and a likely fix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from oml_runner.errors import InputError, suggest
from oml_runner.spec.keys import kinds_of, models_in
from oml_runner.spec.toml_file import Key, Table, as_toml, holds

MAX_SHOWN = 20
ONE_VALUE_FIX = "For one value, write"
_MAX_EXPLAINED = 200


@dataclass(frozen=True)
class Mistake:
    key: Key
    message: str


def refuse(messages: Iterable[str]) -> None:
    """Raise one error that lists each of the messages once, if there are any."""
    lines = [m if m.endswith((".", "?")) else f"{m}." for m in dict.fromkeys(messages)]
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = ["... and more."]
    if lines:
        raise InputError("\n".join(lines))


def explain(
    error: ValidationError,
    model: type[BaseModel],
    table: Table,
    *,
    grids: bool = False,
    stray: Callable[[Key, list[str]], str] = lambda key, valid: suggest(str(key[-1]), valid),
) -> list[Mistake]:
    """One mistake for each bad key of `table`.

    `grids` says whether a grid would be allowed. `stray` gives the fix for an unknown key, from
    the keys that are valid beside it.
    """
    by_key: dict[Key, list[ErrorDetails]] = {}
    for details in error.errors()[:_MAX_EXPLAINED]:
        by_key.setdefault(_key_in(table, details), []).append(details)
    mistakes = []
    for key, errors in by_key.items():
        models = _models_around(model, table, key)
        if errors[0]["type"] == "extra_forbidden":
            valid = list({name for around in models for name in around.model_fields})
            mistakes.append(Mistake(key, f"unknown key. {stray(key, valid)}"))
        elif errors[0]["type"].startswith("union_tag"):
            kinds = [kind for around in models for kind in kinds_of(around)]
            mistakes.append(Mistake(key, _kind_message(_at(table, key[:-1]), kinds)))
        elif grids and isinstance(key[-1], int) and isinstance(errors[0]["input"], list):
            fix = _as_grid(_at(table, key[:-1]))
            mistakes.append(Mistake(key[:-1], f"should be a list, not a list of lists. {fix}"))
        else:
            mistakes.append(Mistake(key, _message(errors, grids and isinstance(key[-1], str))))
    # A misspelt key also leaves the right one missing, which needs no second message.
    suggested = " ".join(mistake.message for mistake in mistakes)
    return [
        mistake
        for mistake in mistakes
        if holds(table, mistake.key) or f"Did you mean {mistake.key[-1]!r}" not in suggested
    ]


def _key_in(table: Table, details: ErrorDetails) -> Key:
    """The error's location, without the names of union members that pydantic puts in it."""
    key: Key = ()
    tagged = False
    for part in details["loc"]:
        parent = _at(table, key)
        is_tag = isinstance(parent, dict) and parent.get("kind") == part and not tagged
        if not is_tag and holds(table, (*key, part)):
            key = (*key, part)
        tagged = is_tag
    if details["type"] == "missing":
        return (*key, details["loc"][-1])
    return (*key, "kind") if details["type"].startswith("union_tag") else key


def _at(table: Any, key: Key) -> Any:
    for part in key:
        table = table[part]
    return table


def _kind_message(table: Table, kinds: list[str]) -> str:
    match table.get("kind"):
        case None:
            return f"is required. Choose from: {', '.join(kinds)}"
        case list(several):
            return f"should be one kind, not a list. {_as_grid(several)}"
        case kind:
            return f"unknown kind {_shown(kind)}. {suggest(str(kind), kinds)}"


def _message(errors: list[ErrorDetails], could_be_grid: bool) -> str:
    first = errors[0]
    given, context = first["input"], first.get("ctx", {})
    match first["type"]:
        case "missing":
            return "is required"
        case "value_error":
            return str(context["error"])
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"should be a table, not {_shown(given)}"
        case "too_short":
            return "is empty. Give it at least one entry"
        case "too_long":
            return f"has more than the limit of {context['max_length']:,} entries"
    wanted = " or ".join(dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in errors))
    message = f"should be {wanted.replace('a valid integer', 'an integer').replace('valid ', '')}"
    message += f", not {_shown(given)}"
    if could_be_grid and isinstance(given, list):
        return f"{message}. {_as_grid(given)}"
    if first["type"] == "list_type" and isinstance(given, dict):
        return f"{message}. A list is written as a whole, in brackets"
    if could_be_grid and isinstance(given, dict):
        return f"{message}. A grid is written {{ grid = [first, second] }}"
    if first["type"] == "list_type":
        return f"{message}. {ONE_VALUE_FIX} [{_shown(given)}]"
    if first["type"] == "int_type" and isinstance(given, float) and given.is_integer():
        return f"{message}. Write {_shown(int(given))}"
    return message


def _as_grid(values: list[Any]) -> str:
    return f"To try each value, write {{ grid = {_shown(values)} }}"


def _shown(value: object) -> str:
    text = as_toml(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _models_around(model: type[BaseModel], table: Any, key: Key) -> list[type[BaseModel]]:
    """The models that the table around `key` may be. A valid kind leaves only one."""
    models = [model]
    for part in key[:-1]:
        if isinstance(part, str):
            fields = [m.model_fields[part] for m in models if part in m.model_fields]
            # A part that is no field is a label, whose model is already at hand.
            models = [m for field in fields for m in models_in(field.annotation)] or models
        table = table[part]
        if isinstance(table, dict):
            models = [m for m in models if table.get("kind") in kinds_of(m)] or models
    return models
