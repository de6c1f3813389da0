"""Refuse two different classes that a declared `revision` would give the same runs."""

import ast
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from oml_runner.core.errors import DamagedFileError, InputError, OwnCodeError
from oml_runner.core.own.reference import Definition
from oml_runner.core.own.source import SourceCode
from oml_runner.study.storage.sources import read_source
from oml_runner.study.storage.store import Store


def check_revisions(own_code: Collection[Definition], store: Store) -> None:
    first: dict[str, Definition] = {}
    for definition in own_code:
        other = first.setdefault(repr(definition.identity), definition)
        if other.source.syntax_id != definition.source.syntax_id:
            raise _clash(definition, other.title)
    for definition in (code for code in own_code if "revision" in code.identity):
        _check_against_earlier_studies(definition, store)


def _check_against_earlier_studies(definition: Definition, store: Store) -> None:
    """Refuse another class of this revision. An edit keeps its path, and a move keeps its code."""
    own = definition.source
    versions: dict[Path, set[str]] = {_path(own): {own.syntax_id}}
    for file in store.source("").parent.glob("*.json"):
        with suppress(DamagedFileError):
            source = read_source(file, file.stem)
            if source.main == own.main and _declares_the_same(source, definition):
                versions.setdefault(_path(source), set()).add(source.syntax_id)
    ours = versions.pop(_path(own))
    while moved := [path for path, codes in versions.items() if codes & ours]:
        for path in moved:
            ours |= versions.pop(path)
            if _has_parted(path, definition):
                raise _clash(definition, f"the one in {path}")
    for path in versions:
        raise _clash(definition, f"the one that an earlier study ran from {path}")


def _has_parted(path: Path, definition: Definition) -> bool:
    """Return whether a copy of the file remains, with other code under the same revision."""
    with suppress(OwnCodeError):
        copy, own = (SourceCode.of_one_module(file) for file in (path, _path(definition.source)))
        return copy.syntax_id != own.syntax_id and _declares_the_same(copy, definition)
    return False


def _path(source: SourceCode) -> Path:
    return source.modules[source.main].path.resolve()


def _declares_the_same(source: SourceCode, definition: Definition) -> bool:
    """Read the class's revision from the text, because stored code must not be run for this."""
    nodes = (node for module in source.modules.values() for node in ast.walk(module.parse()))
    name, revision = definition.value.__name__, definition.identity["revision"]
    classes = (node for node in nodes if isinstance(node, ast.ClassDef) and node.name == name)
    for line in (line for found in classes for line in found.body):
        targets = getattr(line, "targets", [getattr(line, "target", None)])
        if any(getattr(target, "id", None) == "revision" for target in targets):
            value = getattr(line, "value", None)
            if not isinstance(value, ast.Constant) or repr(value.value) == revision:
                return True
    return False


def _clash(definition: Definition, other: str) -> InputError:
    return InputError(
        f"{definition.title} and {other} differ, but have the same name and revision, and so "
        "would share their runs. Give one another revision."
    )
