"""Import own code from its captured text, within a package of its own.

So two files of one name don't clash, a user's `data.py` hides nothing from the runner, and a second
study in the same notebook sees an edit.
"""

import builtins
import functools
import importlib
import importlib.abc
import itertools
import linecache
import sys
import weakref
from collections.abc import Collection, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Protocol

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own.frames import PACKAGE_PREFIX, calling_own_code
from oml_runner.core.own.inputs import is_own_module, start_auditing
from oml_runner.core.own.source import ModuleText, SourceCode
from oml_runner.core.seeds import seeded_globals

Statement = tuple[str, tuple[str, ...], int]
"""An `import` as Python passes it on: the module, the names from it, and the leading dots."""


class Listener(Protocol):
    def on_import(
        self, importer: dict[str, Any], statement: Statement, found: Iterable[object]
    ) -> None: ...


listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
"""These are told whenever own code imports other own code."""

_package_numbers = itertools.count()


def repeat(importer: dict[str, Any], statement: Statement) -> None:
    """Run an `import` again for the module whose global variables are `importer`."""
    name, names, level = statement
    importer["__builtins__"]["__import__"](name, importer, None, names, level)


class Imports:
    """The own code of one study or run. Kinds that share a file share its module."""

    def __init__(self) -> None:
        self._packages: list[_Package] = []
        self._settings: dict[str, dict[str, Any]] = {}

    def load(self, source: SourceCode) -> tuple[ModuleType, dict[str, Any]]:
        """Return the main module, and the settings of torch that its import made. They are undone,
        so that they reach only the work of this code."""
        from oml_runner.core import torch_settings

        start_auditing()
        with torch_settings.restored() as before:
            module = self._main_module(source)
            return module, self._settings.setdefault(
                source.id, torch_settings.changed_since(before)
            )

    def _main_module(self, source: SourceCode) -> ModuleType:
        with calling_own_code(f"{source.main} can't be imported"):
            if source.installed:
                return _import_installed(source)
            package = next((package for package in self._packages if package.fits(source)), None)
            if package is None:
                self._packages.append(package := _Package())
                sys.meta_path.insert(0, package)
            package.add(source)
            return importlib.import_module(f"{package.name}.{source.main}")

    def close(self) -> None:
        """Let go of the modules, and so of all that they hold."""
        for package in self._packages:
            sys.meta_path.remove(package)
            for name in [name for name in sys.modules if name.partition(".")[0] == package.name]:
                del sys.modules[name]
        self._packages.clear()


def _import_installed(source: SourceCode) -> ModuleType:
    if SourceCode.of_module(source.main, []).syntax_id != source.syntax_id:
        raise OwnCodeError(
            f"the installed {source.main} has changed since this run was submitted. "
            "Run its spec again"
        )
    return importlib.import_module(source.main)


class _Package(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.name = f"{PACKAGE_PREFIX}{next(_package_numbers)}"
        self._texts: dict[str, ModuleText] = {}
        self._captured_with: dict[str, Collection[str]] = {}

    def fits(self, source: SourceCode) -> bool:
        return all(self._texts.get(name, text) == text for name, text in source.modules.items())

    def add(self, source: SourceCode) -> None:
        self._texts |= source.modules
        self._captured_with |= dict.fromkeys(source.modules, source.modules)

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, name = fullname.partition(".")
        if package != self.name or (name and name not in self._texts):
            return None
        if not name:
            return ModuleSpec(fullname, self, is_package=True)
        text = self._texts[name]
        return ModuleSpec(fullname, self, origin=str(text.path), is_package=text.is_package)

    def exec_module(self, module: ModuleType) -> None:
        if not (name := module.__name__.partition(".")[2]):
            return
        text = self._texts[name].text
        module.__file__ = path = str(self._texts[name].path)
        # An entry without a time is never refreshed, so tracebacks show this text, not the file's.
        linecache.cache[path] = (len(text), None, text.splitlines(True), path)
        own_import = functools.partial(self._import, self._captured_with[name])
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        with seeded_globals("import"):
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        beside: Collection[str],
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Run an `import` statement of own code, which finds the modules `beside` it first."""
        top, names = name.partition(".")[0], tuple(fromlist or ())
        is_beside = not level and top in beside
        full_name = f"{self.name}.{name}" if is_beside else name
        module = __import__(full_name, globals, locals, names, level)
        if is_beside and not names:
            module = sys.modules[f"{self.name}.{top}"]
        if listeners and is_own_module(getattr(module, "__name__", None)):
            found = [module, sys.modules.get(full_name), *(getattr(module, n, None) for n in names)]
            for listener in list(listeners):
                listener.on_import(globals, (name, names, level), found)
        return module
