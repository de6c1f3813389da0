"""Turn pydantic's validation errors into messages with a key and a likely fix."""

import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from oml_runner.errors import InputError, suggest
from oml_runner.spec.toml_file import Key, Table, holds

MAX_SHOWN = 20


@dataclass(frozen=True)
class Mistake:
    key: Key
    message: str


def refuse(messages: Iterable[str]) -> None:
    """Raise one error that lists each of the messages once, if there are any."""
    lines = [m if m.endswith((".", "?")) else f"{m}." for m in dict.fromkeys(messages)]
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = [f"... and {len(lines) - MAX_SHOWN} more."]
    if lines:
        raise InputError("\n".join(lines))


def explain(
    error: ValidationError, model: type[BaseModel], table: Table, *, grids: bool = False
) -> list[Mistake]:
    """One mistake for each bad key of `table`. `grids` says whether a grid would be allowed."""
    by_key: dict[Key, list[ErrorDetails]] = {}
    for details in error.errors():
        by_key.setdefault(_key_in(table, details), []).append(details)
    mistakes = [
        Mistake(key, _message(details, model, table, key, grids)) for key, details in by_key.items()
    ]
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


def _message(
    errors: list[ErrorDetails], model: type[BaseModel], table: Table, key: Key, grids: bool
) -> str:
    first = errors[0]
    given, context = first["input"], first.get("ctx", {})
    match first["type"]:
        case "extra_forbidden":
            return f"unknown key. {suggest(str(key[-1]), _keys_beside(model, table, key))}"
        case "missing" | "union_tag_not_found":
            return "is required"
        case "union_tag_invalid":
            kinds = context["expected_tags"].replace("'", "").split(", ")
            return f"unknown kind {context['tag']!r}. {suggest(context['tag'], kinds)}"
        case "value_error":
            return str(context["error"])
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"should be a table, not {_shown(given)}"
        case "too_short":
            return "is empty. List at least one value"
        case "too_long":
            return f"has more than the limit of {context['max_length']} entries"
    wanted = " or ".join(dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in errors))
    message = f"should be {wanted}, not {_shown(given)}"
    if grids and isinstance(given, list) and isinstance(key[-1], str):
        return f"{message}. To try each value, write {{ grid = {_shown(given)} }}"
    if first["type"] == "list_type" and not isinstance(given, dict):
        return f"{message}. For one value, write [{_shown(given)}]"
    return message


def _shown(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _keys_beside(model: type[BaseModel], table: Table, key: Key) -> list[str]:
    """The keys that the table around `key` accepts."""
    models = [model]
    for part in key[:-1]:
        if isinstance(part, str):
            fields = [m.model_fields[part] for m in models if part in m.model_fields]
            # A part that is no field is a label, whose model is already at hand.
            models = [m for field in fields for m in _models_in(field.annotation)] or models
        table = table[part]  # type: ignore[index]
        if isinstance(table, dict):
            models = [m for m in models if table.get("kind") in _kinds(m)] or models
    return list({name for m in models for name in m.model_fields})


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _kinds(model: type[BaseModel]) -> tuple[object, ...]:
    field = model.model_fields.get("kind")
    return typing.get_args(field.annotation) if field else ()
