"""Which keys each table of a spec takes, and so where a stray key belongs."""

import typing
from collections.abc import Iterator
from typing import Any

from oml_runner.core.errors import suggest
from oml_runner.core.mistakes import Key
from oml_runner.core.registry import Registry
from oml_runner.core.settings import Settings
from oml_runner.io.toml_file import dotted
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec.axes import SCENARIO
from oml_runner.study.spec.search import ArmSearch

SHARED_TABLES = ("dataset", "model", "evaluation")
OVERRIDES = {"pretrain": SHARED_TABLES, "online": ("evaluation",)}
"""For each group of arms, the shared tables that one of its arms may override."""

_ARM_KEYS = {"pretrain": SHARED_TABLES, "online": ("evaluation", "on")}
_TOP_KEYS = ("extends", "description", "seeds", "checkpoint_seconds")


def alternatives(annotation: Any) -> Iterator[type[Settings] | Registry]:
    """Yield the models, or the registries of kinds, that an annotation's tables may be."""
    arguments = typing.get_args(annotation)
    if registries := [argument for argument in arguments if isinstance(argument, Registry)]:
        yield from registries
    elif Settings in getattr(annotation, "__mro__", ()):
        yield annotation
    else:
        yield from (found for argument in arguments for found in alternatives(argument))


def models_of(table: str) -> dict[str, type[Settings]]:
    """Return the built-in kinds of a table, named with dots. One without kinds is named ""."""
    found: Any = RunConfig
    for name in table.split("."):
        (found,) = alternatives(found.model_fields[name].rebuild_annotation())
    return dict(found.built_in) if isinstance(found, Registry) else {"": found}


def place_stray_key(key: Key, model: type[Settings]) -> str:
    """Return the likely fix for an unknown key of a run's tables, or of the top of a spec."""
    name, table, valid = str(key[-1]), key[:-1], model.known_keys()
    if model.definition:
        return f"{model.definition.title} has no such setting. {suggest(name, valid)}"
    if name in _TOP_KEYS:
        return "It belongs at the top of the file, above the first [table]"
    if name in ArmSearch.model_fields:
        return "It belongs to an arm, as in [pretrain.LABEL]"
    if name == "seed":
        return "Write seeds = [0, 1, 2] at the top of the file"
    if f"{name}_candidates" in valid:
        return f"Did you mean '{name}_candidates'? It takes a list"
    if not table:
        valid = [*valid, "extends"]
    elif arm_keys := _ARM_KEYS.get(dotted(table)):
        valid = [*valid, *arm_keys, *ArmSearch.model_fields]
    tables = (*SHARED_TABLES, *OVERRIDES, dotted(SCENARIO))
    takers = {t: [k for k, own in models_of(t).items() if name in own.model_fields] for t in tables}
    homes = [home for home, kinds in takers.items() if kinds]
    if kinds := takers.get(dotted(table)):
        return f"It needs another kind: {', '.join(kinds)}"
    if len(table) > 1 or not homes:
        return suggest(name, valid)
    keys = (f"{home}.LABEL.{name}" if home in OVERRIDES else f"{home}.{name}" for home in homes)
    return f"Did you mean {' or '.join(keys)}?"
