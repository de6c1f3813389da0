"""Copy the runner's code into the results folder, so that edits can't reach queued jobs."""

import hashlib
import os
import shutil
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.io.atomic import write_bytes
from oml_runner.study.storage.provenance import PACKAGE
from oml_runner.study.storage.store import Store

_SOURCE = (".py", ".pyi")
_IMPORTABLE = (*_SOURCE, ".pyc", ".so", "entry_points.txt")


class Snapshot:
    def __init__(self, store: Store) -> None:
        self.files = _modules(PACKAGE)
        self.folder = store.code() / _digest(self.files)
        """It is named after the content, so that unchanged code is stored once."""

    def save(self) -> None:
        """Write each file that is missing or damaged. No job starts before this has returned."""
        for path, content in self.files.items():
            stored = self.folder / path
            if not (stored.is_file() and stored.read_bytes() == content):
                write_bytes(stored, content, durable=False)
        # Python trusts what it has compiled, and compiles again what is gone.
        for compiled in list(self.folder.rglob("__pycache__")):
            shutil.rmtree(compiled, ignore_errors=True)
        self._refuse_other_code()

    def _refuse_other_code(self) -> None:
        """Refuse foreign code, since jobs import from here and the folder may be anyone's."""
        for folder, subfolders, names in os.walk(self.folder):
            if folder.endswith("__pycache__"):  # Running jobs compile their modules again.
                continue
            for path in (Path(folder, name) for name in (*subfolders, *names)):
                is_code = path.name.endswith(_IMPORTABLE) or path.is_symlink()
                if is_code and path.relative_to(self.folder) not in self.files:
                    raise InputError(
                        f"{path} is no part of the runner, but jobs could import it. Remove it."
                    )


def snapshot_id(folder: Path) -> str:
    """Return the name that a stored snapshot has if its code is as it was saved."""
    return _digest(_modules(folder / PACKAGE.name))


def _modules(package: Path) -> dict[Path, bytes]:
    # An editor's lock file may be a dangling link that ends in .py.
    paths = sorted(path for path in package.rglob("*") if path.suffix in _SOURCE and path.is_file())
    return {path.relative_to(package.parent): path.read_bytes() for path in paths}


def _digest(files: dict[Path, bytes]) -> str:
    listed = [(str(path), content) for path, content in files.items()]
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]
