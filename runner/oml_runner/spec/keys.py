"""Which keys each table of a spec takes, and so where a stray key belongs."""

import typing
from collections.abc import Iterator

from pydantic import BaseModel

from oml_runner.errors import suggest
from oml_runner.kinds.configs import RunConfig
from oml_runner.spec.toml_file import Key

SHARED_TABLES = ("dataset", "model", "evaluation")
OVERRIDES = {"pretrain": SHARED_TABLES, "online": ("evaluation",)}
"""For each group of arms, the shared tables that one of its arms may override."""

_ARM_KEYS = {"pretrain": SHARED_TABLES, "online": ("evaluation", "on")}
_TOP_KEYS = ("extends", "description", "seeds", "checkpoint_seconds")


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def kinds_of(model: type[BaseModel]) -> tuple[str, ...]:
    field = model.model_fields.get("kind")
    return typing.get_args(field.annotation) if field else ()


def models_of(table: str) -> list[type[BaseModel]]:
    """The models of a shared table or of a group of arms: one for each kind."""
    return list(models_in(RunConfig.model_fields[table].annotation))


def place_stray_key(key: Key, valid: list[str]) -> str:
    """The likely fix for an unknown key of a run's tables, or of the top of a spec."""
    name, table = str(key[-1]), key[:-1]
    if name in _TOP_KEYS:
        return "It belongs at the top of the file, above the first [table]"
    if name == "seed":
        return "Write seeds = [0, 1, 2] at the top of the file"
    if f"{name}_candidates" in valid:
        return f"Did you mean '{name}_candidates'? It takes a list"
    if not table:
        valid = [*valid, "extends"]
    elif len(table) == 1:
        valid = [*valid, *_ARM_KEYS.get(str(table[0]), ())]
    homes = {
        home: owners
        for home in (*SHARED_TABLES, *OVERRIDES)
        if (owners := [model for model in models_of(home) if name in model.model_fields])
    }
    if len(table) > 1 or not homes:
        return suggest(name, valid)
    if table and table[0] in homes:
        kinds = (kind for model in homes[str(table[0])] for kind in kinds_of(model))
        return f"It needs another kind: {', '.join(kinds)}"
    places = (f"{home}.LABEL.{name}" if home in OVERRIDES else f"{home}.{name}" for home in homes)
    return f"Did you mean {' or '.join(places)}?"
