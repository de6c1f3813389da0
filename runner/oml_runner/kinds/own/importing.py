"""Import own code from its captured text, within a package of its own.

So two files of one name don't clash, a user's `data.py` hides nothing from the runner, and a second
study in the same notebook sees an edit. Only captured modules can be imported from beside the file,
which keeps code that is in no id from running.
"""

import builtins
import functools
import importlib
import importlib.abc
import itertools
import linecache
import sys
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from oml_runner.console.messages import say_once
from oml_runner.errors import OwnCodeError
from oml_runner.kinds.own.frames import PACKAGE_PREFIX, calling_own_code
from oml_runner.kinds.own.source import LIBRARIES, ModuleText, SourceCode, is_installed

_package_numbers = itertools.count()


class Imports:
    """The own code of one study or worker. Kinds that share a file share its module."""

    def __init__(self) -> None:
        self._packages: list[_Package] = []

    def main_module(self, source: SourceCode) -> ModuleType:
        with calling_own_code(f"{source.main} can't be imported"):
            if source.installed:
                return _import_installed(source)
            package = next((package for package in self._packages if package.fits(source)), None)
            if package is None:
                self._packages.append(package := _Package())
                sys.meta_path.insert(0, package)
            package.add(source)
            return importlib.import_module(f"{package.name}.{source.main}")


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
        from oml_runner.learning.randomness import seeded_globals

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
        """The `import` statement of own code, which finds the modules `beside` it first."""
        top = name.partition(".")[0]
        if level or top not in beside:
            module = __import__(name, globals, locals, fromlist or (), level)
            if not level and top not in LIBRARIES and top not in sys.stdlib_module_names:
                _note_if_loose(sys.modules.get(name, module))
            return module
        module = __import__(f"{self.name}.{name}", globals, locals, fromlist or ())
        return module if fromlist else sys.modules[f"{self.name}.{top}"]


def _note_if_loose(module: ModuleType) -> None:
    if (file := getattr(module, "__file__", None)) and not is_installed(Path(file)):
        say_once(
            f"Note: your code imports {file}, which is neither beside it nor beside the spec. "
            "An edit there makes no new ids, and reaches queued jobs."
        )
