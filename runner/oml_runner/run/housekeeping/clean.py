"""Find what no study needs, and no job uses, and delete it."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from more_itertools import map_reduce

from oml_runner.core.errors import DamagedFileError, NewerFormatError, OmlError
from oml_runner.run.housekeeping import own_files
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.jobs.locks import is_held
from oml_runner.run.jobs.queue import Queue
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.sources import weights_digest
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Store

_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")


def unneeded(store: Store) -> dict[str, list[Path]]:
    """Return the files by what they are. A folder stands for its files if it holds no others."""
    groups = map_reduce(_unneeded_files(store), lambda file: file.group, lambda file: file.path)
    return {group: _as_folders(store, paths) for group, paths in groups.items()}


def delete(store: Store, confirmed: Collection[Path]) -> list[Path]:
    """Delete what is still unneeded, since a study may have started meanwhile, and return it."""
    with Ledger(store).locked():
        still = [file.path for file in _unneeded_files(store)]
        for path in (p for p in still if any(part in confirmed for part in (p, *p.parents))):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # A folder that still holds anything stays.
                for folder in _folders_of(store, path):
                    folder.rmdir()
    return [path for path in confirmed if not path.exists()]


def _folders_of(store: Store, path: Path) -> list[Path]:
    """Return the folders around a file, from the inside out, but none that all studies share."""
    parents = path.relative_to(store.root).parents
    return [store.root / folder for folder in parents if len(folder.parts) > 1]


def _as_folders(store: Store, files: list[Path]) -> list[Path]:
    folders = {folder for file in files for folder in _folders_of(store, file)}
    going = folders.union(files)
    whole = {folder for folder in folders if going.issuperset(folder.rglob("*"))}
    outermost = ([f, *(p for p in _folders_of(store, f) if p in whole)][-1] for f in files)
    return list(dict.fromkeys(outermost))


def _unneeded_files(store: Store) -> list[own_files.OwnFile]:
    try:
        manifests = [store.read_manifest(name) for name in store.studies()]
    except (DamagedFileError, NewerFormatError) as error:
        raise OmlError(f"{error} Until then it is unknown what that study needs.") from error
    queue = Queue(store)
    if queue.warnings:
        raise OmlError(" ".join([*queue.warnings, "Nothing was deleted."]))
    kept_jobs = _kept_job_folders(queue, {r["id"] for m in manifests for r in m["runs"]})
    # Whatever these mention stays: runs, the runs that those start from, code and its snapshots.
    records = [f for job in kept_jobs for f in job.iterdir() if f.suffix in (".json", ".sh")]
    needed = _ids_in([*map(store.manifest, store.studies()), *records])
    needed |= {lock.stem for lock in store.root.glob("state/*.lock") if is_held(lock)}
    needed |= _started_from(store, needed)
    files = list(own_files.find(store))
    if any(file.group == own_files.SOURCES and file.owner not in needed for file in files):
        needed |= _sources_of(store, needed)
    owners = {own_files.EVENTS: {run_id[:6] for run_id in needed}, own_files.PARTIALS: set()}
    owners[own_files.JOBS] = {folder.name for folder in kept_jobs}
    unowned = {file for file in files if file.owner not in owners.get(file.group, needed)}
    return [f for f in files if (f in unowned or _is_superseded(store, f)) and f.is_proven()]


def _is_superseded(store: Store, file: own_files.OwnFile) -> bool:
    """Recognise a finished run's checkpoint, which a copy of two folders into one leaves."""
    run = file.owner
    is_state = file.path in (store.pretraining_checkpoint(run), store.evaluation_checkpoint(run))
    return is_state and is_done(store, run, verify=True) and not is_held(store.lock(run))


def _kept_job_folders(queue: Queue, expected: set[str]) -> set[Path]:
    """Return the folders of live jobs, and of those that may explain why a run is missing."""
    ledger = queue.ledger
    kept = {
        ledger.folder(job.submission.name)
        for job in queue.jobs
        if job.alive or not all(is_done(ledger.store, run) for run in expected & job.runs.keys())
    }
    # An estimate's job has no record, and a job that knows the folder by another path isn't listed.
    listed = {job.submission.name for job in queue.jobs}
    folders = ledger.store.jobs().glob("oml-*-" + "[0-9a-f]" * 8)
    others = (folder for folder in folders if folder.is_dir() and folder.name not in listed)
    return kept | {folder for folder in others if queue.may_be_alive(folder.name)}


def _started_from(store: Store, needed: set[str]) -> set[str]:
    """Return the pretrainings whose weights a spec names as a file."""
    sizes = {file.stat().st_size for file in store.root.glob("sources/*.pt") if file.stem in needed}
    alike = (f for f in store.root.glob("pretrain/*/weights.pt") if f.stat().st_size in sizes)
    return {file.parent.name for file in alike if weights_digest(file) in needed}


def _ids_in(files: Collection[Path]) -> set[str]:
    ids = set()
    for file in files:
        with suppress(FileNotFoundError, IsADirectoryError):
            ids.update(_ID.findall(file.read_text(errors="replace")))
    return ids


def _sources_of(store: Store, run_ids: set[str]) -> set[str]:
    """Return the sources that the runs name, whose comments may differ from today's."""
    ids = _ids_in([store.pretraining_config(run_id) for run_id in run_ids])
    for run_id in run_ids:
        with suppress(FileNotFoundError, OmlError):
            ids.update(_ID.findall(str(read_result(store.result(run_id)).attributes["config"])))
    return ids
