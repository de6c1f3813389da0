"""Copy the runner's code into the results folder, so that edits can't reach queued jobs."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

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
        """The caller holds the ledger's lock, so there is no other writer."""
        if self.folder.exists():
            return
        partial = self.folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for path, content in self.files.items():
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            (partial / path).write_bytes(content)
        partial.rename(self.folder)
