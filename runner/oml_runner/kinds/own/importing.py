"""Import own code from its captured text, within a package of its own.

So two files of one name don't clash, a user's `data.py` hides nothing from the runner, and a second
study in the same notebook sees an edit. Only captured modules can be imported from beside the file,
which keeps code that is in no id from running.
"""

import builtins
import importlib
import importlib.abc
import itertools
import linecache
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from oml_runner.errors import OwnCodeError
from oml_runner.kinds.own.frames import PACKAGE_PREFIX, calling_own_code
from oml_runner.kinds.own.source import SourceCode

_package_numbers = itertools.count()


def import_source(source: SourceCode) -> ModuleType:
    with calling_own_code(f"{source.main} can't be imported"):
        if not source.installed:
            importer = _Importer(source)
            sys.meta_path.insert(0, importer)
            return importlib.import_module(f"{importer.package}.{source.main}")
        if SourceCode.of_module(source.main, []).syntax_id != source.syntax_id:
            raise OwnCodeError(
                f"the installed {source.main} has changed since this run was submitted. "
                "Run its spec again"
            )
        return importlib.import_module(source.main)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, source: SourceCode) -> None:
        self.package = f"{PACKAGE_PREFIX}{next(_package_numbers)}"
        self._modules = {f"{self.package}.{name}": text for name, text in source.modules.items()}

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        if fullname == self.package:
            return ModuleSpec(fullname, self, is_package=True)
        if (module := self._modules.get(fullname)) is None:
            return None
        return ModuleSpec(fullname, self, origin=str(module.path), is_package=module.is_package)

    def exec_module(self, module: ModuleType) -> None:
        if (captured := self._modules.get(module.__name__)) is None:
            return
        module.__file__ = path = str(captured.path)
        # An entry without a time is never refreshed, so tracebacks show this text, not the file's.
        linecache.cache[path] = (len(captured.text), None, captured.text.splitlines(True), path)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(captured.text, path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """The `import` statement of own code, which finds the modules beside it first."""
        top = f"{self.package}.{name.partition('.')[0]}"
        if level or top not in self._modules:
            return __import__(name, globals, locals, fromlist or (), level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist or ())
        return module if fromlist else sys.modules[top]
