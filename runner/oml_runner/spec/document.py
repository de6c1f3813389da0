"""Assemble a spec from its file, the files that it extends, and `--set`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oml_runner import shipped
from oml_runner.errors import InputError, suggest
from oml_runner.spec.grid import merge
from oml_runner.spec.toml_file import Key, Table, holds, parse_toml, read_toml

MAX_PARENTS = 16


@dataclass(frozen=True)
class Document:
    """A spec's tables, and where each key came from."""

    path: Path
    sources: list[tuple[str, Table]]
    """Each source's name and content. Later ones override earlier ones."""

    @functools.cached_property
    def table(self) -> Table:
        return functools.reduce(merge, (table for _, table in self.sources))

    def source_of(self, key: Key) -> str:
        """The last source that sets `key`, or else the closest table around it."""
        for length in range(len(key), 0, -1):
            for name, table in reversed(self.sources):
                if holds(table, key[:length]):
                    return name
        return str(self.path)


def read_document(spec: str | Path, overrides: Sequence[str] = ()) -> Document:
    path = find_spec(spec)
    return Document(path, [*_lineage(path), *(("--set", _override(o)) for o in overrides)])


def find_spec(spec: str | Path, relative_to: Path = Path()) -> Path:
    """Resolve a path, or the name of a shipped spec."""
    own = relative_to / Path(spec).expanduser()
    for place in (own, shipped.folder("specs") / spec):
        for path in (place, Path(f"{place}.toml")):
            if path.is_file():
                return path
    what = "is a folder, not a spec" if own.is_dir() else "is neither a file nor a shipped spec"
    raise InputError(f"{own} {what}. {suggest(own.stem, shipped.names('specs'))}")


def _lineage(path: Path) -> list[tuple[str, Table]]:
    """The file and its parents, oldest first."""
    chain: list[tuple[Path, Table]] = []
    while True:
        table = read_toml(path)
        parent = table.pop("extends", None)
        chain.append((path, table))
        if parent is None:
            return [(str(file), content) for file, content in reversed(chain)]
        if not isinstance(parent, str):
            raise InputError(f"{path}: extends: must be one file name in quotes.")
        try:
            found = find_spec(parent, path.parent)
        except InputError as error:
            raise InputError(f"{path}: extends: {error}") from None
        if any(found.samefile(file) for file, _ in chain):
            circle = " -> ".join(str(file) for file, _ in chain)
            raise InputError(f"{path}: extends: goes in a circle: {circle} -> {found}.")
        if len(chain) > MAX_PARENTS:
            raise InputError(f"{path}: extends: the limit is {MAX_PARENTS} files in a chain.")
        path = found


def _override(assignment: str) -> Table:
    key, equals, value = assignment.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"--set {assignment}: write KEY=VALUE, as in pretrain.oml.steps=100.")
    source = f"--set {assignment}"
    try:
        return parse_toml(f"{key} = {value}", source)
    except InputError:
        if value.lstrip().startswith(("[", "{", '"', "'")):
            raise
    # The shell has eaten the quotes of a string.
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return parse_toml(f'{key} = "{escaped}"', source)
