"""Read a user's module with the modules beside it that it imports, without running any."""

import ast
import hashlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from oml_runner.core.errors import OwnCodeError, suggest
from oml_runner.core.own.frames import shown_path

# The built-in kinds run on these too, and their versions are in no id.
LIBRARIES = {"oml_runner", "torch", "numpy"}
COMPILED = ".so"


class ModuleText(BaseModel, frozen=True):
    path: Path
    """Where it was read. A package without `__init__.py` has the path that this would have."""
    text: str

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    def parse(self) -> ast.Module:
        try:
            return ast.parse(self.text, str(self.path))
        except SyntaxError as error:
            place = f"{shown_path(self.path)}, line {error.lineno or 1}"
            raise OwnCodeError(f"{place}: {type(error).__name__}: {error.msg}") from error


class SourceCode(BaseModel, frozen=True):
    """The text that a run's own code has at submission. Workers run this, not the files."""

    main: str
    """The name of the module that the spec names."""
    modules: dict[str, ModuleText]
    installed: bool = False
    """An installed library may have compiled parts, so it is imported from where it lies."""

    @cached_property
    def id(self) -> str:
        """A digest of every character, so that a traceback shows the lines as submitted."""
        return _digest(self.model_dump(mode="json"))

    @cached_property
    def syntax_id(self) -> str:
        """A digest of what the code does, without its comments, docstrings, layout or folder."""
        trees = {name: _meaning(module.parse()) for name, module in self.modules.items()}
        return _digest([trees.pop(self.main, None), trees])

    def strings(self) -> Iterator[str]:
        """Yield every string that the code spells out."""
        for module in self.modules.values():
            constants = (n.value for n in ast.walk(module.parse()) if isinstance(n, ast.Constant))
            yield from (value for value in constants if isinstance(value, str))

    def imported_from_elsewhere(self, is_library: Callable[[str], bool]) -> list[Path]:
        """Find the other modules that its `import` statements lead to, also those that never ran.

        Call this after the code was imported, because it may add to Python's search path.
        """
        modules, unread, seen = dict(self.modules), list(self.modules), set[str]()
        packages: set[Path] = set()
        while unread and not self.installed:
            importer = unread.pop()
            with suppress(OwnCodeError):  # Python reports a broken module if it is ever imported.
                for name in sorted(set(_imports(importer, modules[importer])) - seen):
                    seen.add(name)
                    package = name.partition(".")[0]
                    for root in () if package in self.modules else _import_roots(package):
                        if not any(is_library(f"{root / package}{end}") for end in ("", ".py")):
                            packages.add(root / package)
                            new = {n: m for n, m in _along(name, root).items() if n not in modules}
                            modules |= new
                            unread += new
        found = [module.path for name, module in modules.items() if name not in self.modules]
        return found + [path for package in packages for path in _if_compiled(package)]

    @classmethod
    def of_one_module(cls, path: Path) -> Self:
        return cls(main=path.stem, modules={path.stem: _read(path)})

    @classmethod
    def of_file(cls, name: str, folders: Sequence[Path]) -> Self:
        paths = [folder / os.path.expanduser(name.replace("\\", "/")) for folder in folders]
        path = next((path.absolute() for path in paths if path.is_file()), None)
        if path is None:
            beside = [file.name for path in paths for file in path.parent.glob("*.py")]
            fix = suggest(paths[0].name, beside) if beside else "Paths are relative to the spec."
            raise OwnCodeError(f"there is no file {paths[0]}. {fix}")
        main = re.sub(r"\W", "_", path.stem)
        return cls(main=main, modules=_with_imports({main: _read(path)}, [path.parent, *folders]))

    @classmethod
    def of_module(cls, name: str, folders: Sequence[Path]) -> Self:
        """Look for the module in `folders` first, and then wherever Python would."""
        package = name.partition(".")[0]
        if not all(part.isidentifier() for part in name.split(".")):
            raise OwnCodeError(f"{name!r} is neither a file that ends in .py nor a module's name")
        if package in LIBRARIES:
            return cls(main=name, modules={}, installed=True)
        for root in (folder.absolute() for folder in (*folders, *_import_roots(package))):
            if name in (modules := _along(name, root)):
                installed = is_installed(root) and root not in map(Path.absolute, folders)
                modules = _with_imports(modules, [root], only=package if installed else None)
                return cls(main=name, modules=modules, installed=installed)
        raise OwnCodeError(
            f"there is no module {name} beside the spec or installed for {sys.executable}. "
            'A file is named with its ending, as in "mine.py:Name"'
        )


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _if_compiled(package: Path) -> list[Path]:
    """List all of a package's code if any is compiled, since nothing shows what that imports."""
    compiled = [*package.parent.glob(f"{package.name}.*so"), *package.rglob(f"*{COMPILED}")]
    return compiled and [*compiled, *package.rglob("*.py")]


def _import_roots(package: str) -> list[Path]:
    try:
        found = importlib.util.find_spec(package)
    except ValueError:  # The module was made in memory, as a notebook's __main__ is.
        return []
    if found is None:
        return []
    file = found.origin if found.has_location else None
    paths = found.submodule_search_locations or [file or ""]
    return [Path(path).parent for path in paths if path]


def _read(path: Path) -> ModuleText:
    try:
        return ModuleText(path=path, text=importlib.util.decode_source(path.read_bytes()))
    except OSError as error:
        raise OwnCodeError(f"{shown_path(path)} can't be read: {error.strerror}") from error
    except (SyntaxError, UnicodeDecodeError) as error:
        raise OwnCodeError(f"{shown_path(path)} isn't valid UTF-8. Save it as UTF-8") from error


def _along(name: str, root: Path) -> dict[str, ModuleText]:
    """Read the module and the packages around it, as far as they have files under `root`."""
    found: dict[str, ModuleText] = {}
    without_files: dict[str, ModuleText] = {}
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        dotted, place = ".".join(parts[:depth]), root.joinpath(*parts[:depth])
        files = (place / "__init__.py", place.with_suffix(".py"))
        if path := next((file for file in files if file.is_file()), None):
            found |= without_files | {dotted: _read(path)}
        else:
            without_files[dotted] = ModuleText(path=files[0], text="")
    return found


def _with_imports(
    start: dict[str, ModuleText], roots: Sequence[Path], only: str | None = None
) -> dict[str, ModuleText]:
    """Add whatever these modules import from the `roots`, or from the package `only`."""
    modules, unread, seen = dict(start), list(start), set(LIBRARIES)
    while unread:
        importer = unread.pop()
        for name in _imports(importer, modules[importer]):
            package = name.partition(".")[0]
            if name in seen or package in LIBRARIES or only not in (None, package):
                continue
            seen.add(name)
            found = next(filter(None, (_along(name, root.absolute()) for root in roots)), {})
            new = {n: module for n, module in found.items() if n not in modules}
            modules |= new
            unread += new
    return dict(sorted(modules.items()))


def _imports(name: str, module: ModuleText) -> Iterator[str]:
    """Yield every name that may be an imported module, also within functions."""
    package = name.split(".") if module.is_package else name.split(".")[:-1]
    for node in ast.walk(module.parse()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            parent = [*parent, *filter(None, [node.module])]
            yield from (".".join([*parent, alias.name]) for alias in node.names)


def _meaning(node: object) -> object:
    """Turn a syntax tree into JSON values, which unlike `ast.dump` are alike in every Python."""
    if isinstance(node, list):
        return [_meaning(child) for child in node if not _does_nothing(child)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: _meaning(value) for name, value in ast.iter_fields(node) if value is not None}
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _does_nothing(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
