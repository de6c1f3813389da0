"""Read a study: its finished runs, and what became of the others."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from oml_runner.errors import DamagedFileError, InputError, NewerFormatError, suggest
from oml_runner.storage.results import Result, read_result
from oml_runner.storage.status import read_status
from oml_runner.storage.store import ManifestRun, Store

Obstacle = Literal["failed", "damaged", "newer format", "stopped", "running", "missing"]

_REQUIRED_VARIABLES = ("learned", "diverged", "tuning_score", "chosen")
_CONFIG_TABLES = ("dataset", "model", "pretrain", "online", "evaluation")


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A finished evaluation, under the labels that this study gives it."""

    entry: ManifestRun
    arrays: Mapping[str, NDArray[Any]]
    attributes: Mapping[str, str | int | float]
    config: Mapping[str, Any]
    """Plain JSON, because today's spec models might reject yesterday's results."""


class UnfinishedRun(NamedTuple):
    entry: ManifestRun
    state: Obstacle
    detail: str = ""

    def __str__(self) -> str:
        return f"{run_name(self.entry)}: {self.state}. {self.detail}".rstrip()


@dataclass(frozen=True)
class StudyResults:
    name: str
    description: str
    store: Store
    entries: list[ManifestRun]
    """Every expected run, in the spec's order."""
    runs: list[FinishedRun]
    unfinished: list[UnfinishedRun]

    @property
    def axes(self) -> list[str]:
        return list(dict.fromkeys(axis for entry in self.entries for axis in entry["axes"]))


def as_text(value: object) -> str:
    """A setting's value on one line. Lists and tables become JSON."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def settings_text(settings: Mapping[str, object]) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in settings.items())


def run_name(entry: ManifestRun) -> str:
    settings = settings_text(entry["axes"] | {"seed": entry["seed"]})
    return f"{entry['pretrain']}/{entry['online']} {settings}"


def find_studies(results: Path, names: Sequence[str] = ()) -> tuple[Store, list[str]]:
    """The results folder, with the named studies or else all of them."""
    store = Store(results.expanduser())
    found = store.studies()
    if not found:
        raise InputError(
            f"There are no results in {results}. "
            "Run a spec with oml-run first, or name the folder that it wrote to."
        )
    for name in names:
        if name not in found:
            raise InputError(f"{results} holds no study called {name!r}. {suggest(name, found)}")
    return store, list(dict.fromkeys(names)) or found


def read_study(store: Store, name: str) -> StudyResults:
    """Read whatever is there. Only an unreadable manifest raises."""
    manifest = store.read_manifest(name)
    entries = manifest.get("runs")
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        raise DamagedFileError(f"{store.manifest(name)} is damaged. Run its spec again.")
    outcomes = [_read_run(store, entry) for entry in entries]
    return StudyResults(
        name=name,
        description=manifest.get("description", ""),
        store=store,
        entries=entries,
        runs=[outcome for outcome in outcomes if isinstance(outcome, FinishedRun)],
        unfinished=[outcome for outcome in outcomes if isinstance(outcome, UnfinishedRun)],
    )


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and entry.keys() >= ManifestRun.__required_keys__


def _read_run(store: Store, entry: ManifestRun) -> FinishedRun | UnfinishedRun:
    path = store.result(entry["id"])
    try:
        result = read_result(path)
        return FinishedRun(entry, result.arrays, result.attributes, _checked_config(result, path))
    except FileNotFoundError:
        return _explain_absence(store, entry)
    except OSError as error:
        return UnfinishedRun(entry, "damaged", f"{path} can't be read: {error.strerror}.")
    except DamagedFileError as error:
        return UnfinishedRun(entry, "damaged", str(error))
    except NewerFormatError as error:
        return UnfinishedRun(entry, "newer format", str(error))


def _checked_config(result: Result, path: Path) -> dict[str, Any]:
    try:
        config: dict[str, Any] = json.loads(str(result.attributes["config"]))
        absent = [table for table in _CONFIG_TABLES if table not in config]
    except (ValueError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged: its config can't be read.") from error
    if absent := absent + [name for name in _REQUIRED_VARIABLES if name not in result.arrays]:
        raise DamagedFileError(f"{path} is damaged: it lacks {', '.join(absent)}.")
    return config


def _explain_absence(store: Store, entry: ManifestRun) -> UnfinishedRun:
    for stage, run_id in (("Pretraining", entry["pretraining_id"]), ("Evaluation", entry["id"])):
        if status := read_status(store, run_id):
            return UnfinishedRun(
                entry, status.state, f"{stage}: {status.cause or status.progress()}"
            )
    return UnfinishedRun(entry, "missing")
