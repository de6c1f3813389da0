"""The results folder: where each file lies, and the small JSON files in it."""

import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, cast

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from oml_runner.core.errors import NO_ROOM, DamagedFileError, InputError
from oml_runner.io.atomic import write_bytes
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.study.storage import upgrades
from oml_runner.study.storage.torch_files import values_in

ID_LENGTH = 16
_FOLDERS = ("pretrain", "runs", "state", "logs", "studies")
SHARED_MARK = "SHARED.txt"
_SHARED_TEXT = (
    "Another results folder links to this folder, so `oml-results clean` deletes nothing in it.\n"
    "Once none does, delete this file.\n"
)


class ManifestRun(TypedDict):
    id: str
    pretraining_id: str
    pretrain: str
    online: str
    seed: int
    axes: dict[str, Any]
    roles: NotRequired[dict[str, str]]
    """The role of each axis for which the spec states one."""
    drawn: NotRequired[dict[str, str]]
    """The form of each axis that is drawn, such as `log_uniform`."""


class Manifest(TypedDict):
    """A study's labels, axes and expected ids. Runs themselves know no labels."""

    format_version: int
    name: str
    description: str
    runs: list[ManifestRun]
    spec: NotRequired[dict[str, Any]]
    """The spec, with its parents and overrides merged in."""
    sources: NotRequired[list[str]]
    """The ids of the own code and the starting weights that the spec names."""


class Curve(TypedDict):
    step: list[int]
    value: list[float]


class History(TypedDict):
    """A pretraining's curves. Each loss is the mean since the step before it."""

    step: list[int]
    loss: list[float]
    validation_step: list[int]
    validation_score: list[float]
    logged: NotRequired[dict[str, Curve]]
    """What the method gave to `step.log`."""


_MANIFEST, _HISTORY = TypeAdapter(Manifest), TypeAdapter(History)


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

    def events(self, study: str) -> Path:
        return self.root / "tensorboard" / study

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
        """Refuse a folder that is read-only or full, without making it."""
        with self._refusing():
            for folder in (self.root.absolute() / name for name in _FOLDERS):
                nearest = next(path for path in (folder, *folder.parents) if path.exists())
                with tempfile.TemporaryFile(dir=nearest) as file:
                    file.write(b".")

    def create(self) -> None:
        """Make the folders, and refuse at once if they can't be written."""
        self.check_writable()
        with self._refusing():
            for name in _FOLDERS:
                (self.root / name).mkdir(parents=True, exist_ok=True)
            # A mark in each folder that a link leads to keeps `clean` there from these runs.
            for folder in (self.root / name for name in (*_FOLDERS, "sources", "jobs", "code")):
                if folder.is_symlink() and folder.is_dir() and not (folder / SHARED_MARK).exists():
                    write_bytes(folder / SHARED_MARK, _SHARED_TEXT.encode())

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Free some space, or name" if error.errno in NO_ROOM else "Name"
            raise InputError(
                f"Can't write results to {self.root}: {error.strerror}. "
                f"{advice} another folder with --results."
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
        write_checked_json(self.manifest(manifest["name"]), manifest)

    def read_manifest(self, study: str) -> Manifest:
        return read_manifest(self.manifest(study))

    def read_history(self, pretraining_id: str) -> History | None:
        """Return the curves, or None if there is no file. Raise `DamagedFileError` for damage."""
        with suppress(OSError):
            return read_history(self.history(pretraining_id))
        return None

    def reaches_the_end(self, pretraining_id: str, history: History) -> bool:
        """Return whether the curves have the last step. Without a config, any curve has to do."""
        with suppress(FileNotFoundError, DamagedFileError, KeyError, TypeError):
            steps = read_checked_json(self.pretraining_config(pretraining_id))["pretrain"]["steps"]
            return bool(max(history["step"], default=0) >= steps)
        return True

    def finished_history(self, pretraining_id: str) -> History | None:
        """Return the whole curves, from their own file or from the weights, which repeat them."""
        with suppress(DamagedFileError):
            history = self.read_history(pretraining_id)
            if history and self.reaches_the_end(pretraining_id, history):
                return history
        held = values_in(self.weights(pretraining_id)).get("history", "null")
        return cast(History | None, json.loads(held))


def read_manifest(path: Path) -> Manifest:
    try:
        stored = upgrades.manifest(read_checked_json(path), path)
        _MANIFEST.validate_python(stored, strict=True)
    except (DamagedFileError, ValidationError) as error:
        raise DamagedFileError(f"{path} is damaged. Run its spec again.") from error
    return cast(Manifest, stored)


def read_history(path: Path) -> History:
    with suppress(ValidationError):
        history = _HISTORY.validate_python(read_checked_json(path))
        curves = [(curve["step"], curve["value"]) for curve in history.get("logged", {}).values()]
        curves += [(history["step"], history["loss"])]
        curves += [(history["validation_step"], history["validation_score"])]
        if all(len(steps) == len(values) for steps, values in curves):
            return history
    raise DamagedFileError(f"{path} is damaged.")
