"""Find what no study needs, and no job uses, and delete it."""

import re
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from oml_runner.errors import DamagedFileError, NewerFormatError, OmlError
from oml_runner.execution.jobs.ledger import Ledger
from oml_runner.execution.jobs.locks import is_held
from oml_runner.execution.jobs.queue import Queue
from oml_runner.planning.starts import WeightsFile
from oml_runner.storage.results import read_result
from oml_runner.storage.status import is_done
from oml_runner.storage.store import Store

_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
_ABANDONED_SECONDS = 24 * 3600


def unneeded(store: Store) -> dict[str, list[Path]]:
    """Files and folders, by what they are. Only those that this program writes are ever listed."""
    try:
        manifests = [store.read_manifest(name) for name in store.studies()]
    except (DamagedFileError, NewerFormatError) as error:
        raise OmlError(f"{error} Until then it is unknown what that study needs.") from error
    queue = Queue(store)
    if queue.warnings:
        raise OmlError(" ".join([*queue.warnings, "Nothing was deleted."]))
    kept_jobs = _kept_job_folders(queue, {r["id"] for m in manifests for r in m["runs"]})
    # Whatever these mention stays: runs, the runs that those start from, code and its snapshots.
    records = [file for folder in kept_jobs for file in _orders_and_scripts(folder)]
    needed = _ids_in([*map(store.manifest, store.studies()), *records])
    needed |= {lock.stem for lock in store.root.glob("state/*.lock") if is_held(lock)}
    needed |= _started_from(store, needed)
    pointers = {path.stem for path in store.root.glob("state/*.same") if _ids_in([path]) & needed}

    def others(pattern: str, kept: Collection[str] = needed) -> list[Path]:
        paths = sorted(store.root.glob(pattern))
        return [path for path in paths if _ID.fullmatch(path.stem) and path.stem not in kept]

    found = {
        "results": others("runs/*.nc"),
        "pretrainings": others("pretrain/*"),
        "checkpoints and logs": [
            *(p for p in others("state/*") if not (p.suffix == ".same" and p.stem in pointers)),
            *others("logs/*.log"),
        ],
        "own code and starting weights": others("sources/*")
        and others("sources/*", needed | _sources_of(store, needed)),
        "records of ended jobs": [f for f in _job_folders(store) if f not in kept_jobs],
        "snapshots of the runner": others("code/*"),
        "TensorBoard events": list(_unneeded_events(store, needed)),
        "unfinished writes": list(_abandoned_partials(store)),
    }
    return {what: paths for what, paths in found.items() if paths}


def delete(store: Store, confirmed: Collection[Path], on_wait: Callable[[], None]) -> list[Path]:
    """Those of the paths that are still unneeded, since a study may have started meanwhile."""
    with Ledger(store).locked(on_wait):
        paths = [p for some in unneeded(store).values() for p in some if p in confirmed]
        for path in paths:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    return paths


def _kept_job_folders(queue: Queue, expected: set[str]) -> set[Path]:
    """Those of live jobs, and those that may explain why a study's run is missing."""
    ledger = queue.ledger
    kept = {
        ledger.folder(job.submission.name)
        for job in queue.jobs
        if job.alive or not all(is_done(ledger.store, run) for run in expected & job.runs.keys())
    }
    # An estimate's job has no record, and a job that knows the folder by another path isn't listed.
    listed = {job.submission.name for job in queue.jobs}
    others = (folder for folder in _job_folders(ledger.store) if folder.name not in listed)
    return kept | {folder for folder in others if queue.may_be_alive(folder.name)}


def _job_folders(store: Store) -> list[Path]:
    return sorted(path for path in store.jobs().glob("oml-*-" + "[0-9a-f]" * 8) if path.is_dir())


def _started_from(store: Store, needed: set[str]) -> set[str]:
    """The pretrainings whose weights a spec names as a file."""
    sizes = {file.stat().st_size for file in store.root.glob("sources/*.pt") if file.stem in needed}
    alike = (
        file for file in store.root.glob("pretrain/*/weights.pt") if file.stat().st_size in sizes
    )
    return {file.parent.name for file in alike if WeightsFile.at(file).digest in needed}


def _orders_and_scripts(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix in (".json", ".sh")]


def _ids_in(files: Collection[Path]) -> set[str]:
    ids = set()
    for file in files:
        with suppress(FileNotFoundError):
            ids.update(_ID.findall(file.read_text(errors="replace")))
    return ids


def _sources_of(store: Store, run_ids: set[str]) -> set[str]:
    """A run may have been made from an earlier text of its code, with other comments."""
    ids = _ids_in([store.pretraining_config(run_id) for run_id in run_ids])
    for run_id in run_ids:
        with suppress(FileNotFoundError, OmlError):
            ids.update(_ID.findall(str(read_result(store.result(run_id)).attributes["config"])))
    return ids


def _unneeded_events(store: Store, needed: set[str]) -> Iterator[Path]:
    starts = {run_id[:6] for run_id in needed}
    for folder in sorted(store.events("").glob("*/* seed=* " + "[0-9a-f]" * 6)):
        if folder.name[-6:] not in starts:
            yield folder


def _abandoned_partials(store: Store) -> Iterator[Path]:
    for pattern in ("*/.*.partial", "pretrain/*/.*.partial"):
        for path in store.root.glob(pattern):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    yield path
