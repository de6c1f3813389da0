"""Assemble a spec from its file, the files that it extends, and `--set`."""

import functools
import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from more_itertools import unique_everseen

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.mistakes import MAX_SHOWN, Key, Mistake, refuse
from oml_runner.core.own.importing import Imports
from oml_runner.core.own.reference import located
from oml_runner.io.toml_file import Table, as_toml, dotted, holds, parse_toml, read_toml, walk
from oml_runner.metrics import with_metrics_as_tables
from oml_runner.study.spec import shipped
from oml_runner.study.spec.axes import FORMS, OPTIONS, merge, written_axes

MAX_PARENTS = 16


@dataclass(frozen=True)
class Document:
    """A spec's tables, and where each key came from."""

    path: Path
    origins: list[tuple[str, Table]]
    """Each file's or override's name and content. Later ones override earlier ones."""

    @functools.cached_property
    def table(self) -> Table:
        return functools.reduce(merge, (table for _, table in self.origins))

    def refuse(self, mistakes: Iterable[Mistake]) -> None:
        """Raise one `InputError` for the first mistake at each key, since many points share one."""
        shown = itertools.islice(unique_everseen(mistakes, key=lambda m: m.key), MAX_SHOWN + 1)
        refuse(f"{self._origin_of(m.key)}: {dotted(m.key)}: {m.message}" for m in shown)

    def folder_of(self, key: Key) -> Path:
        """Return the folder of the file that sets `key`. For `--set` it is the current one."""
        return Path(self._origin_of(key)).parent

    def _origin_of(self, key: Key) -> str:
        """Return the last origin that sets `key`, or else the arm or the layer around it."""
        # One origin gives a list as a whole.
        key = tuple(itertools.takewhile(lambda part: isinstance(part, str), key))
        for length in (len(key), *range(len(key) - 1, 1, -1)):
            for name, table in reversed(self.origins):
                if holds(table, key[:length]):
                    return name
        return str(self.path)


def read_document(spec: str | Path, overrides: Sequence[str] = ()) -> Document:
    path = find_spec(spec)
    imports = Imports()

    def read(table: Table, *folders: Path) -> Table:
        return cast(Table, located(with_metrics_as_tables(table), folders, imports))

    files = [(str(file), read(table, file.parent)) for file, table in reversed(lineage(path))]
    document = Document(path, files)
    for assignment in overrides:
        table = read(_override(assignment, document), Path(), path.parent)
        document = Document(path, [*document.origins, ("--set", table)])
    return document


def find_spec(spec: str | Path) -> Path:
    """Resolve a path, or the name of a shipped spec."""
    own = Path(os.path.expanduser(spec))
    # Only a bare name finds a shipped spec: a lost copy of one must not run the original.
    holders = [c for c in shipped.SPEC_COLLECTIONS if str(spec) in shipped.names(c)]
    if found := _files_at(own, *(shipped.folder(collection) / spec for collection in holders)):
        return found[0]
    raise InputError(_not_found(own))


def _files_at(*names: Path) -> list[Path]:
    paths = (path for name in names for path in (name, Path(f"{name}.toml")))
    # Unlike Path.is_file, this accepts a name that is too long to exist.
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113


def _not_found(path: Path) -> str:
    if os.path.isdir(path):  # noqa: PTH112
        return f"{path} is a folder, not a spec. Name a TOML file."
    beside = path.parent.glob("*.toml") if os.path.isdir(path.parent) else ()  # noqa: PTH112
    names = [*(file.name for file in beside), *shipped.names("specs"), *shipped.names("examples")]
    return f"{path} is neither a file nor a shipped spec. {suggest(path.name, names)}"


def lineage(path: Path) -> list[tuple[Path, Table]]:
    """Return the file, then its parent and so on, each with its own tables."""
    chain: list[tuple[Path, Table]] = []
    while True:
        table = read_toml(path)
        parent = table.pop("extends", None)
        chain.append((path, table))
        if parent is None:
            return chain
        found = _find_parent(parent, path)
        if any(found.samefile(file) for file, _ in chain):
            circle = " -> ".join(str(file) for file, _ in chain)
            raise InputError(f"{path}: extends: goes in a circle: {circle} -> {found}.")
        if len(chain) > MAX_PARENTS:
            raise InputError(f"{path}: extends: goes past the limit of {MAX_PARENTS} parents.")
        path = found


def _find_parent(name: object, child: Path) -> Path:
    if not isinstance(name, str):
        raise InputError(f"{child}: extends: must be one file name in quotes.")
    relative = os.path.expanduser(name.replace("\\", "/"))
    folders = [child.parent, *map(shipped.folder, shipped.SPEC_COLLECTIONS)]
    if not (found := _files_at(*(folder / relative for folder in folders))):
        raise InputError(f"{child}: extends: {_not_found(child.parent / relative)}")
    # A spec may extend the shipped one whose name it shares.
    return next((path for path in found if not path.samefile(child)), found[0])


def _override(assignment: str, document: Document) -> Table:
    origin = f"--set {assignment}"
    name, equals, value = assignment.partition("=")
    if not (name.strip() and equals):
        raise InputError(f"{origin}: write KEY=VALUE, as in pretrain.oml.steps=100.")
    key = _parse_key(name, origin)
    settable = [(), *((word,) for word in (*FORMS, *OPTIONS))]
    for axis, _ in written_axes(document.table):
        if key[: len(axis)] == axis and key[len(axis) :] not in settable:
            raise InputError(f"{origin}: {dotted(axis)} is a grid, so set it as a whole.")
    if key[-1] == "grid" and len(key) > 1 and not value.lstrip().startswith("["):
        raise InputError(f"{origin}: a grid's values go in brackets, as in [0.01, 0.03].")
    try:
        return parse_toml(f"{name} = {value}", origin)
    except InputError as error:
        if value.strip().isdecimal():
            raise
        if value.lstrip().startswith(("[", "{", '"', "'")):
            fix = "If the shell removed quotes, put the whole argument in single ones."
            raise InputError(f"{error} {fix}") from None
    # The shell has eaten the quotes of a string.
    return parse_toml(f"{name} = {as_toml(value)}", origin)


def _parse_key(name: str, origin: str) -> Key:
    with suppress(InputError):
        *_, (key, _) = walk(parse_toml(f"{name} = 0", origin))
        if key:
            return key
    fix = 'Write it as in pretrain.oml.steps or pretrain."my label".steps'
    if "[" in name:
        fix = "A list is set as a whole, not by position"
    raise InputError(f"{origin}: {name} isn't a key. {fix}.")
