"""Copy the runner's code into the results folder, so that edits can't reach queued jobs."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from oml_runner.storage.atomic import replacing
from oml_runner.storage.provenance import PACKAGE
from oml_runner.storage.store import Store


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    """Named after the content, so that unchanged code is stored once."""
    files: dict[Path, bytes]

    @classmethod
    def take(cls, store: Store) -> "Snapshot":
        # An editor's lock file may be a dangling link that ends in .py.
        paths = sorted(path for path in PACKAGE.rglob("*.py") if path.is_file())
        files = {path.relative_to(PACKAGE.parent): path.read_bytes() for path in paths}
        digest = hashlib.sha256(repr([(str(p), content) for p, content in files.items()]).encode())
        return cls(store.code() / digest.hexdigest()[:16], files)

    def save(self) -> None:
        """Write each file that is missing or damaged. No job starts before this has returned."""
        for path, content in self.files.items():
            stored = self.folder / path
            if not (stored.is_file() and stored.read_bytes() == content):
                with replacing(stored, durable=False) as temporary:
                    temporary.write_bytes(content)
        # Python trusts what it has compiled, and compiles again what is gone.
        for compiled in list(self.folder.rglob("__pycache__")):
            shutil.rmtree(compiled, ignore_errors=True)
