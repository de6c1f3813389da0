"""Read a study: its finished runs, and what became of the others."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from oml_runner.core.errors import DamagedFileError, InputError, NewerFormatError, OmlError, suggest
from oml_runner.core.own.reference import SOURCE_KEY
from oml_runner.study.storage.results import Result, read_result
from oml_runner.study.storage.sources import read_source
from oml_runner.study.storage.status import read_status
from oml_runner.study.storage.store import History, ManifestRun, Store
from oml_runner.study.storage.stored_configs import completed

Obstacle = Literal["failed", "damaged", "newer format", "stopped", "running", "missing"]
Group = Literal["pretrain", "online"]

GROUPS: tuple[Group, ...] = ("pretrain", "online")
AFTER_PRETRAINING = ("online.", "evaluation.")

_REQUIRED_VARIABLES = ("learned", "diverged", "chosen")
_CONFIG_TABLES = ("dataset", "model", "pretrain", "online", "evaluation")


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A finished evaluation, under the labels that this study gives it."""

    entry: ManifestRun
    arrays: Mapping[str, NDArray[Any]]
    attributes: Mapping[str, str | int | float]
    config: Mapping[str, Any]
    """It stays JSON, because parsing it would import any own code that it names."""


@dataclass(frozen=True)
class UnfinishedRun:
    entry: ManifestRun
    state: Obstacle
    detail: str = ""

    def __str__(self) -> str:
        return f"{run_name(self.entry)}: {self.state}. {self.detail}".rstrip()


@dataclass
class StudyResults:
    name: str
    description: str
    stores: list[Store]
    """The folders that its runs come from."""
    outcomes: Sequence[FinishedRun | UnfinishedRun]
    """Every expected run, in the spec's order."""
    spec: Mapping[str, Any] | None = None
    """The spec as the manifest has it, if it has one. Its paths are private."""

    def __post_init__(self) -> None:
        self.entries = [run.entry for run in self.outcomes]
        self.runs = [run for run in self.outcomes if isinstance(run, FinishedRun)]
        self.unfinished = [run for run in self.outcomes if isinstance(run, UnfinishedRun)]
        self.axes = list(dict.fromkeys(axis for entry in self.entries for axis in entry["axes"]))

    def labels(self, group: Group) -> list[str]:
        return list(dict.fromkeys(entry[group] for entry in self.entries))

    def history(self, pretraining_id: str) -> History | None:
        """Return the history, if there is one. Raise `DamagedFileError` if it is unreadable."""
        histories = (store.read_history(pretraining_id) for store in self.stores)
        return next(filter(None, histories), None)


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield settings under their dotted keys. As in an axis's name, `pretrain.` is left off."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}".removeprefix("pretrain."), value


def as_text(value: object) -> str:
    """Return a setting's value on one line. Lists and tables become JSON."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def settings_text(settings: Mapping[str, object]) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in settings.items())


def arms_of(entry: ManifestRun) -> tuple[str, str]:
    return entry["pretrain"], entry["online"]


def run_name(entry: ManifestRun) -> str:
    settings = settings_text(entry["axes"] | {"seed": entry["seed"]})
    return f"{entry['pretrain']}/{entry['online']} {settings}"


def find_studies(folders: Sequence[Path], names: Sequence[str] = ()) -> list[tuple[str, Store]]:
    """Return the named studies, or else all of them, with each folder that holds them."""
    found: dict[str, list[Store]] = {}
    for folder in dict.fromkeys(folders):
        store = Store(folder.expanduser())
        if not store.studies():
            raise InputError(
                f"There are no results in {folder}. "
                "Run a spec with oml-run first, or name the folder that it wrote to."
            )
        for name in store.studies():
            found.setdefault(name, []).append(store)
    for name in names:
        if name not in found:
            where = " or ".join(map(str, folders))
            raise InputError(f"{where} holds no study called {name!r}. {suggest(name, found)}")
    return [(name, store) for name in dict.fromkeys(names or found) for store in found[name]]


def read_study(store: Store, name: str) -> StudyResults:
    """Read whatever is there. Only an unreadable manifest raises."""
    manifest = store.read_manifest(name)
    outcomes = [_read_run(store, entry) for entry in manifest["runs"]]
    return StudyResults(
        name, manifest.get("description", ""), [store], outcomes, manifest.get("spec")
    )


def _read_run(store: Store, entry: ManifestRun) -> FinishedRun | UnfinishedRun:
    path = store.result(entry["id"])
    try:
        result = read_result(path)
        config, attributes = _checked_config(result, path), dict(result.attributes)
        if source_id := config["evaluation"]["scenario"].get(SOURCE_KEY):
            attributes["scenario_code"] = _code_id(store.source(source_id), source_id)
        return FinishedRun(entry, result.arrays, attributes, config)
    except FileNotFoundError:
        return _explain_absence(store, entry)
    except OSError as error:
        return UnfinishedRun(entry, "damaged", f"{path} can't be read: {error.strerror}.")
    except DamagedFileError as error:
        return UnfinishedRun(entry, "damaged", str(error))
    except NewerFormatError as error:
        return UnfinishedRun(entry, "newer format", str(error))


@functools.cache
def _code_id(path: Path, source_id: str) -> str:
    """Identify stored code by what it does, so that a new comment makes no other scenario."""
    try:
        return read_source(path, source_id).syntax_id
    except OmlError:
        return source_id


def _checked_config(result: Result, path: Path) -> dict[str, Any]:
    try:
        config: dict[str, Any] = completed(json.loads(str(result.attributes["config"])))
        absent = [table for table in _CONFIG_TABLES if table not in config]
    except (ValueError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged: its config can't be read.") from error
    if absent := absent + [name for name in _REQUIRED_VARIABLES if name not in result.arrays]:
        raise DamagedFileError(f"{path} is damaged: it lacks {', '.join(absent)}.")
    return config


def _explain_absence(store: Store, entry: ManifestRun) -> UnfinishedRun:
    for stage, run_id in (("Pretraining", entry["pretraining_id"]), ("Evaluation", entry["id"])):
        if status := read_status(store, run_id):
            detail = f"{stage}: {status.cause or status.progress()}"
            return UnfinishedRun(entry, status.state, detail)
    return UnfinishedRun(entry, "missing")
