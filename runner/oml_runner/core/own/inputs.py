"""Watch which files own code reads, and which modules it loads from outside the libraries.

Such a module is called loose. Like a file that is read, it is an input: it counts in an id by its
digest, but isn't copied. Python's audit hook reports every file that is opened through Python.
"""

import functools
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own.frames import PACKAGE_PREFIX, shown_path
from oml_runner.core.own.source import COMPILED, LIBRARIES, SourceCode, is_installed

_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", sysconfig.get_path("stdlib"))
# These read caches and source lines for themselves, also when own code has called them.
_NOT_READING_FOR_OWN_CODE = (
    "oml_runner.",
    "torch._dynamo",
    "torch._inductor",
    "triton",
    "linecache",
    "importlib.metadata",
)
_DEBUGGER = "oml_runner.core.own.debugger"
_WRITING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL

_loaded_modules: set[str] = set()
"""The files of the loose modules that own code has loaded."""
_watchers: list["Inputs"] = []


class Inputs:
    """The files that own code reads within a `watching` block, each with its digest."""

    def __init__(self, sources: Iterable[SourceCode]) -> None:
        self.read: dict[str, str] = {}
        self.written: set[str] = set()
        self.code = {str(module.path) for source in sources for module in source.modules.values()}

    @contextmanager
    def watching(self) -> Iterator[None]:
        start_auditing()
        _watchers.append(self)
        try:
            yield
        finally:
            _watchers.remove(self)

    def add(self, path: Path) -> None:
        """Count a file as read, unless the code has made it itself."""
        if str(path) not in self.written and (found := digest(path)):
            self.read[str(path)] = found

    def require_as_planned(self, planned: Mapping[str, str]) -> None:
        for path, found in self.read.items():
            if path not in planned:
                raise OwnCodeError(
                    f"your code reads {shown_path(Path(path))}, which planning didn't see it read, "
                    "so the file isn't part of this run's id. Read or import it at the top of your "
                    "module, in __init__ or in prepare, and run the spec again"
                )
            if found != planned[path]:
                raise _changed(path)


def require_unchanged(planned: Mapping[str, str]) -> None:
    for path, wanted in planned.items():
        if digest(Path(path)) != wanted:
            raise _changed(path)


def _changed(path: str) -> OwnCodeError:
    return OwnCodeError(
        f"{shown_path(Path(path))}, which your code reads, has changed or gone since this run was "
        "submitted. Run its spec again"
    )


def digest(path: Path) -> str | None:
    """Hash a file's content, or a module's syntax tree. None means that it can't be read."""
    with suppress(OSError):
        if path.is_file():
            stat = path.stat()
            return _digest(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return None


@functools.cache
def _digest(path: Path, version: object) -> str:
    if path.suffix == ".py":
        with suppress(OwnCodeError):
            return SourceCode.of_one_module(path).syntax_id
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_library(file: str) -> bool:
    """Return whether a file belongs to Python, the system or an installed package."""
    modules = filter(None, map(sys.modules.get, LIBRARIES))
    folders = (*_SYSTEM_FOLDERS, *(folder for module in modules for folder in module.__path__))
    folders += tuple(place for folder in sys.path for place in _installed_into(folder))
    return f"{file}/".startswith(tuple(f"{f}/" for f in folders)) or is_installed(Path(file))


@functools.cache
def _installed_into(folder: str) -> set[str]:
    """Find what `pip install --target` has put into a folder of Python's search path."""
    records = () if is_installed(Path(folder)) else Path(folder).glob("*.dist-info/RECORD")
    lines = (line for record in records for line in record.read_text("utf-8").splitlines())
    return {str(Path(folder, re.split("[/,]", line)[0]).absolute()) for line in lines if line}


def is_own_module(name: object) -> bool:
    """Return whether a module is captured own code, or a loose module that own code has loaded."""
    file = getattr(sys.modules.get(str(name)), "__file__", None)
    return str(name).startswith(PACKAGE_PREFIX) or file in _loaded_modules


def forget_loose_modules() -> None:
    """Make the next import of each loose module run it anew."""
    if not _loaded_modules:
        return
    modules = list(sys.modules.items())
    files = {name: str(getattr(module, "__dict__", {}).get("__file__")) for name, module in modules}
    # A package with compiled parts can't be imported twice.
    compiled = {name.partition(".")[0] for name, file in files.items() if file.endswith(COMPILED)}
    for name, file in files.items():
        is_kept = name.startswith(PACKAGE_PREFIX) or name.partition(".")[0] in compiled
        if file in _loaded_modules and not is_kept:
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)


@functools.cache
def start_auditing() -> None:
    """Add the hook once, because Python can't remove one."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or not _opened_by_own_code(sys._getframe()):
        return
    file, writes = os.path.abspath(os.fsdecode(arguments[0])), arguments[2] & _WRITING  # noqa: PTH100
    with suppress(ValueError):  # An import reads the compiled copy in place of the source.
        file = importlib.util.source_from_cache(file) if file.endswith(".pyc") else file
    if is_library(file) or _is_at_a_prompt():
        return
    if writes:
        for watcher in _watchers:
            watcher.written.add(file)
        return
    if sys._getframe(1).f_globals.get("__name__") == "importlib._bootstrap_external":
        _loaded_modules.add(file)
    for watcher in _watchers:
        watcher.add(Path(file))


def _is_at_a_prompt() -> bool:
    """Return whether the debugger waits. What is typed there runs as own code, but is no input."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_globals.get("__name__") == _DEBUGGER for frame in frames)


def _opened_by_own_code(hook: FrameType) -> bool:
    """Go outwards from the call, through any libraries that own code uses to read a file."""
    frame = hook.f_back
    while frame:
        name, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if name.startswith(PACKAGE_PREFIX) or file in _loaded_modules:
            return True
        if frame.f_code.co_name == "<module>" and is_library(file):
            return False  # A library reads its own configuration, and only at its first import.
        if any(file in watcher.code for watcher in _watchers):
            return True
        # Own code's `import` statement passes through one of our frames.
        if name.startswith(_NOT_READING_FOR_OWN_CODE) and frame.f_code.co_name != "_import":
            return False
        frame = frame.f_back
    return False
