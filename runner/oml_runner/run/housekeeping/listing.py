"""List a folder's studies, with their progress and their size."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oml_runner.core.errors import DamagedFileError, NewerFormatError
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Manifest, Store


@dataclass(frozen=True)
class ListedStudy:
    study: str
    done: int = 0
    runs: int = 0
    """The number of evaluations."""
    bytes: int = 0
    """Files that studies share count for each of them."""
    problem: str | None = None


def list_studies(store: Store) -> Iterator[ListedStudy]:
    for name in store.studies():
        try:
            manifest = store.read_manifest(name)
        except (DamagedFileError, NewerFormatError) as error:
            yield ListedStudy(name, problem=str(error))
            continue
        ids = {run["id"] for run in manifest["runs"]}
        done = sum(is_done(store, run_id) for run_id in ids)
        yield ListedStudy(name, done, len(ids), size_of(_paths_of(store, name, manifest)))


def _paths_of(store: Store, name: str, manifest: Manifest) -> set[Path]:
    paths = {store.manifest(name), store.events(name)}
    for run in manifest["runs"]:
        own, parent = run["id"], run["pretraining_id"]
        paths |= {store.result(own), store.evaluation_checkpoint(own), store.log(own)}
        paths |= {store.pretraining_folder(parent), store.log(parent)}
    for source_id in manifest.get("sources", []):
        paths |= {store.source(source_id), store.starting_weights(source_id)}
    return paths


def size_of(paths: Iterable[Path]) -> int:
    """Return the bytes of these files, and of all that these folders hold."""
    total = 0
    for path in paths:
        for file in path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]:
            with suppress(FileNotFoundError):  # Jobs may be writing.
                total += 0 if file.is_dir() else file.lstat().st_size
    return total
