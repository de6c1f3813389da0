"""The results folder: where each file lies, and the small JSON files in it."""

import json
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from oml_runner.atomic import write_json
from oml_runner.errors import DamagedFileError, InputError, NewerFormatError

FORMAT_VERSION = 1


class ManifestRun(TypedDict):
    id: str
    pretraining_id: str
    pretrain: str
    online: str
    seed: int
    axes: dict[str, Any]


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

    def create(self) -> None:
        """Make the folders, and refuse at once if they can't be written."""
        try:
            for name in ("pretrain", "runs", "state", "logs", "studies"):
                (self.root / name).mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=self.root / name):
                    pass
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
        write_json(self.manifest(manifest["name"]), manifest)

    def read_manifest(self, study: str) -> Manifest:
        path = self.manifest(study)
        try:
            manifest: Manifest = json.loads(path.read_bytes())
            version = manifest["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(f"{path} is damaged. Run its spec again.") from error
        require_known_format(version, path)
        return manifest

    def read_history(self, pretraining_id: str) -> History | None:
        try:
            history: History = json.loads(self.history(pretraining_id).read_bytes())
        except (OSError, ValueError):
            return None
        return history
