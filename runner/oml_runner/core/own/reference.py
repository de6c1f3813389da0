"""Find the class or function that `kind = "mine.py:Name"` names."""

import ast
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeGuard, TypeVar

from oml_runner.core.errors import OwnCodeError, suggest
from oml_runner.core.own.frames import shown_path
from oml_runner.core.own.importing import Imports
from oml_runner.core.own.source import SourceCode

T = TypeVar("T")

SOURCE_KEY = "source_id"
"""In a stored config, this key beside a `kind` names the source code that was submitted."""


def names_code(kind: object) -> TypeGuard[str]:
    return isinstance(kind, str) and ":" in kind


@dataclass(frozen=True, eq=False)
class Definition:
    """A user's class or function, with the source that it came from."""

    source: SourceCode
    name: str
    value: Any
    torch_settings: Mapping[str, Any]
    """The settings of torch that its import changes, such as the default dtype."""
    _memory: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What stands for the code in an id."""
        # An inherited revision doesn't count: nobody would raise it for an edit of the subclass.
        if inspect.isclass(self.value) and "revision" in vars(self.value):
            revision = repr(vars(self.value)["revision"])
            return {"module": self.source.main, "name": self.name, "revision": revision}
        return {"syntax": self.source.syntax_id, "name": self.name} | (
            {"module": self.source.main} if self.source.installed else {}
        )

    @cached_property
    def title(self) -> str:
        """Its name in messages, as in `Name (mine.py, line 3)`."""
        if (module := self.source.modules.get(self.source.main)) is None:
            return f"{self.source.main}.{self.name}"
        lines = (
            f", line {node.lineno}"
            for node in reversed(module.parse().body)
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == self.name
        )
        return f"{self.name} ({shown_path(module.path)}{next(lines, '')})"

    @contextmanager
    def with_its_settings(self) -> Iterator[None]:
        """Set torch as the code's import left it, and undo every change after the block."""
        from oml_runner.core import torch_settings

        with torch_settings.restored():
            torch_settings.apply(self.torch_settings)
            yield

    def remembered(self, key: Hashable, work: Callable[[], T]) -> T:
        """Call `work` once for each key, however many grid points ask. Its refusal is kept too."""
        if key not in self._memory:
            try:
                with self.with_its_settings():
                    self._memory[key] = work()
            except OwnCodeError as error:
                self._memory[key] = error
        if isinstance(found := self._memory[key], OwnCodeError):
            raise found.with_traceback(None)
        result: T = found
        return result


class Reference(str):
    """The text of a `kind` that names code, which also knows where that code is.

    Being a string, it passes through `extends`, grids and messages as any other value does.
    """

    folders: Sequence[Path]
    imports: Imports
    stored: SourceCode | None

    def __new__(
        cls,
        text: str,
        folders: Sequence[Path] = (),
        imports: Imports | None = None,
        stored: SourceCode | None = None,
    ) -> Self:
        reference = super().__new__(cls, text)
        reference.folders, reference.stored = folders, stored
        reference.imports = imports or Imports()
        return reference

    @cached_property
    def definition(self) -> Definition:
        place, _, name = (part.strip() for part in self.rpartition(":"))
        read = SourceCode.of_file if place.endswith(".py") else SourceCode.of_module
        source = self.stored or read(place, self.folders)
        module, settings = self.imports.load(source)
        if not hasattr(module, name):
            defined = [
                key
                for key, value in vars(module).items()
                if callable(value) and getattr(value, "__module__", "").startswith(module.__name__)
            ]
            raise OwnCodeError(f"{place} defines nothing called {name!r}. {suggest(name, defined)}")
        return Definition(source, name, getattr(module, name), settings)


def located(value: Any, folders: Sequence[Path], imports: Imports, in_kind: bool = False) -> Any:
    """Make each `kind` of a spec's tables that names code look for it in `folders`."""
    if isinstance(value, dict):
        of_kinds = ("kind", "grid", "choice") if in_kind else ("kind",)
        return {
            key: located(child, folders, imports, key in of_kinds) for key, child in value.items()
        }
    if isinstance(value, list):
        return [located(child, folders, imports, in_kind) for child in value]
    return Reference(value, folders, imports) if in_kind and names_code(value) else value


def as_submitted(value: Any, read: Callable[[str], SourceCode], imports: Imports) -> Any:
    """Make each own `kind` of a stored config lead to the source that `read` gives for it."""
    if isinstance(value, list):
        return [as_submitted(child, read, imports) for child in value]
    if not isinstance(value, dict):
        return value
    table = {key: as_submitted(child, read, imports) for key, child in value.items()}
    if names_code(table.get("kind")) and SOURCE_KEY in table:
        table["kind"] = Reference(table["kind"], (), imports, read(table.pop(SOURCE_KEY)))
    return table
