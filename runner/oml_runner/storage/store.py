"""The results folder: where each file lies, and the small JSON files in it."""

import json
import pickletools
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from oml_runner.errors import DamagedFileError, InputError, NewerFormatError
from oml_runner.storage.atomic import write_json

FORMAT_VERSION = 1
_FOLDERS = ("pretrain", "runs", "state", "logs", "studies")


class ManifestRun(TypedDict):
    id: str
    pretraining_id: str
    pretrain: str
    online: str
    seed: int
    axes: dict[str, Any]
    roles: NotRequired[dict[str, str]]
    """Of the axes for which the spec states one."""
    drawn: NotRequired[dict[str, str]]
    """The form of each axis that is drawn, such as `log_uniform`."""


class Manifest(TypedDict):
    """A study's labels, axes and expected ids. Runs themselves know no labels."""

    format_version: int
    name: str
    description: str
    runs: list[ManifestRun]


class History(TypedDict):
    """A pretraining's curves. Each loss is the mean since the step before it."""

    step: list[int]
    loss: list[float]
    validation_step: list[int]
    validation_score: list[float]


def require_known_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise DamagedFileError(f"{path} is damaged: it has no format version.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade oml-runner."
        )


def check_archive(path: Path) -> None:
    """Verify weights or a checkpoint without torch, which ignores its own archives' checksums.

    Raises `DamagedFileError` or `NewerFormatError`.
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
                index = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
                version = _pickled_version(archive.read(index))
        except MemoryError:
            raise
        except Exception as error:  # zipfile has a different error for each damaged field.
            raise DamagedFileError(f"{path} is damaged.") from error
    require_known_format(version, path)


def _pickled_version(pickled: bytes) -> object:
    """The value after the key `format_version`, found by reading the pickle, not by running it."""
    values = (value for code, value, _ in pickletools.genops(pickled) if "PUT" not in code.name)
    return next(values) if "format_version" in values else None


@dataclass(frozen=True)
class Store:
    root: Path

    def pretraining_folder(self, pretraining_id: str) -> Path:
        return self.root / "pretrain" / pretraining_id

    def weights(self, pretraining_id: str) -> Path:
        return self.pretraining_folder(pretraining_id) / "weights.pt"

    def pretraining_config(self, pretraining_id: str) -> Path:
        return self.pretraining_folder(pretraining_id) / "config.json"

    def pretraining_checkpoint(self, pretraining_id: str) -> Path:
        return self.pretraining_folder(pretraining_id) / "checkpoint.pt"

    def history(self, pretraining_id: str) -> Path:
        return self.pretraining_folder(pretraining_id) / "history.json"

    def result(self, evaluation_id: str) -> Path:
        return self.root / "runs" / f"{evaluation_id}.nc"

    def evaluation_checkpoint(self, evaluation_id: str) -> Path:
        return self.root / "state" / f"{evaluation_id}.pt"

    def checksum(self, evaluation_id: str) -> Path:
        return self.root / "state" / f"{evaluation_id}.crc"

    def status(self, run_id: str) -> Path:
        return self.root / "state" / f"{run_id}.json"

    def lock(self, run_id: str) -> Path:
        return self.root / "state" / f"{run_id}.lock"

    def log(self, run_id: str) -> Path:
        return self.root / "logs" / f"{run_id}.log"

    def manifest(self, study: str) -> Path:
        return self.root / "studies" / f"{study}.json"

    def jobs(self) -> Path:
        return self.root / "jobs"

    def code(self) -> Path:
        return self.root / "code"

    def source(self, source_id: str) -> Path:
        return self.root / "sources" / f"{source_id}.json"

    def starting_weights(self, digest: str) -> Path:
        return self.root / "sources" / f"{digest}.pt"

    def check_writable(self) -> None:
        """Refuse a folder that can't be written, without making it."""
        with self._refusing():
            for folder in (self.root.absolute() / name for name in _FOLDERS):
                nearest = next(place for place in (folder, *folder.parents) if place.exists())
                tempfile.TemporaryFile(dir=nearest).close()

    def create(self) -> None:
        """Make the folders, and refuse at once if they can't be written."""
        self.check_writable()
        with self._refusing():
            for name in _FOLDERS:
                (self.root / name).mkdir(parents=True, exist_ok=True)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Can't write results to {self.root}: {error.strerror}. "
                "Name another folder with --results."
            ) from error

    def has_weights(self, pretraining_id: str) -> bool:
        # torch saves zip archives, whose index comes last: a truncated file has none.
        return zipfile.is_zipfile(self.weights(pretraining_id))

    def studies(self) -> list[str]:
        return sorted(path.stem for path in (self.root / "studies").glob("*.json"))

    def write_manifest(self, manifest: Manifest) -> None:
        """Replace the study's manifest, unless a later release wrote it."""
        with suppress(FileNotFoundError, DamagedFileError):
            self.read_manifest(manifest["name"])
        write_json(self.manifest(manifest["name"]), manifest)

    def read_manifest(self, study: str) -> Manifest:
        path = self.manifest(study)
        try:
            manifest: Manifest = json.loads(path.read_bytes())
            require_known_format(manifest["format_version"], path)
            complete = manifest.keys() >= Manifest.__required_keys__ and all(
                run.keys() >= ManifestRun.__required_keys__ for run in manifest["runs"]
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            complete = False
        if not complete:
            raise DamagedFileError(f"{path} is damaged. Run its spec again.")
        return manifest

    def read_history(self, pretraining_id: str) -> History | None:
        try:
            history: History = json.loads(self.history(pretraining_id).read_bytes())
        except (OSError, ValueError):
            return None
        return history
