"""Take a user's paths out of stored settings and code."""

import json
import re
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

from oml_runner.core.errors import DamagedFileError
from oml_runner.core.own.reference import SOURCE_KEY, names_code
from oml_runner.core.own.source import ModuleText, SourceCode
from oml_runner.io.atomic import compact_json
from oml_runner.run.housekeeping.privacy import PrivateText
from oml_runner.study.planning.portable import OWN_CODE, RESULTS
from oml_runner.study.storage.sources import Sources

_PATH_KEYS = ("folder", "file", "start_from")
_AXIS_KEYS = ("grid", "choice")
_ROOTED = re.compile(r"(file://|~[\w.-]*|\.\.)?/[^/]|[A-Za-z]:[/\\]|\\\\\w")
_STORED_COPY = re.compile(rf"({OWN_CODE}/|{RESULTS}/sources/)[0-9a-f]{{16}}\b")


class Anonymiser:
    """A path keeps only its last part. Code keeps its text, and gets the id that goes with that."""

    def __init__(self, sources: Sources, labels: set[str], private: PrivateText) -> None:
        self._stored, self._labels, self._private = sources, labels, private
        self.sources: dict[str, SourceCode] = {}
        """The sources met so far, by their stored ids."""
        self._short_names: dict[str, str] = {}
        self.shortened: set[str] = set()
        """The keys of own code's settings that held a path. Unlike other paths, they are in ids."""

    def source(self, source_id: str) -> SourceCode:
        if source_id not in self.sources:
            stored = self._stored.read(source_id)
            modules = {name: self._module(name, module) for name, module in stored.modules.items()}
            anonymous = SourceCode(main=stored.main, modules=modules, installed=stored.installed)
            self.sources[source_id] = anonymous
        return self.sources[source_id]

    def _module(self, name: str, module: ModuleText) -> ModuleText:
        self._private.refuse_in_text(module.text, module.path)
        path = name.replace(".", "/") + ("/__init__.py" if module.is_package else ".py")
        return ModuleText(path=Path(path), text=module.text)

    def settings(self, value: Any, key: str = "", *, is_own: bool = False) -> Any:
        """Shorten the paths in the value of `key`. `is_own` says that own code takes it."""
        if isinstance(value, dict):
            is_own = names_code(value["kind"]) if "kind" in value else is_own
            keys = {name: key if name in _AXIS_KEYS else name.rpartition(".")[2] for name in value}
            return {name: self.settings(value[name], keys[name], is_own=is_own) for name in value}
        if isinstance(value, list):
            return [self.settings(child, key, is_own=is_own) for child in value]
        if not isinstance(value, str) or _STORED_COPY.match(value):
            return value
        if key == "description":
            return self._private.removed(value)
        if key == SOURCE_KEY:
            return self.source(value).id
        if key in ("start_from", "on") and value in self._labels:
            return value
        is_path = names_code(value) if key == "kind" else key in _PATH_KEYS
        if is_path and (key in ("kind", "start_from") or not is_own):
            return self._short(value, may_rename=key != "kind")
        if _ROOTED.match(value):
            self.shortened.add(key)
            return self._short(value)
        return value

    def _short(self, path: str, *, may_rename: bool = True) -> str:
        """Return a path's last part. Paths that end alike get numbered folders, to stay apart."""
        if path not in self._short_names:
            name = PurePosixPath(path.replace("\\", "/")).name or path
            name = "home" if name == Path.home().name else name
            name = self._private.removed(name) if may_rename else name
            numbered = (f"{number}/{name}" for number in count(2))
            taken = set(self._short_names.values())
            self._short_names[path] = next(n for n in chain([name], numbered) if n not in taken)
        return self._short_names[path]

    def config(self, text: object, origin: Path) -> str:
        try:
            settings = json.loads(str(text))
        except ValueError as error:
            raise DamagedFileError(f"{origin} is damaged: its config can't be read.") from error
        self._private.refuse_in_values(anonymous := self.settings(settings), origin)
        return compact_json(anonymous)
