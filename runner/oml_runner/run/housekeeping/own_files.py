"""Recognise the files that this program wrote, by their names and their contents."""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from oml_runner.core.errors import OmlError
from oml_runner.io.checksums import read_checked_json
from oml_runner.run.slurm.snapshot import snapshot_id
from oml_runner.study.storage import upgrades
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.sources import read_source, verified_copy
from oml_runner.study.storage.store import SHARED_MARK, Store, read_history
from oml_runner.study.storage.torch_files import check_archive

RESULTS = "results"
PRETRAININGS = "pretrainings"
STATE = "checkpoints and logs"
SOURCES = "own code and starting weights"
JOBS = "records of ended jobs"
SNAPSHOTS = "snapshots of the runner"
EVENTS = "TensorBoard events"
PARTIALS = "unfinished writes"

_ABANDONED_SECONDS = 24 * 3600
_ID = r"([0-9a-f]{16})"
_JOB = r"jobs/(oml-[\w-]+-[0-9a-f]{8})"
_SUBMITITS_LINK = r"\.submission_file_[0-9a-f]{32}\.sh"
"""submitit leaves this link when it renames a job's script."""
_JOB_FILE = (
    r"(?:submission|trials|estimate|\d+)\.json|\d+\.(?:ended|stalls)|pool\.lock"
    r"|[\d_]+_(?:submission\.sh|submitted\.pkl|result\.pkl|log\.out|log\.err)"
    rf"|{_SUBMITITS_LINK}"
)
_CODE_FILE = r"oml_runner/.*(?:\.pyi?|__pycache__/[^/]+\.(?:pyc|nbi|nbc))"
_EVENT_FILE = r"events\.out\.tfevents\.\d+\.\d{6}\.[^/]+"
_PARTIAL = re.compile(r"(.*/)\.([^/]+)\.[0-9a-f]{8}\.partial")

Proof = Callable[[Path, str], object]
"""Given a file and its owner's name, it is false or raises unless this program wrote the file."""


class OwnFile(NamedTuple):
    """A file that is named like one of ours."""

    path: Path
    group: str
    owner: str
    """The id of its run, source or snapshot, or the name of its job."""
    proof: Proof

    def is_proven(self) -> bool:
        with suppress(OSError, OmlError):
            return bool(self.proof(self.path, self.owner))
        return False


def _holding(pattern: bytes) -> Proof:
    return lambda path, _: re.search(pattern, path.read_bytes())


def _with_keys(*keys: str) -> Proof:
    return lambda path, _: read_checked_json(path).keys() >= set(keys)


def _is_in_a_job(path: Path, name: str) -> bool:
    with suppress(FileNotFoundError):
        return read_checked_json(path.with_name("submission.json")).get("name") == name
    return "work" in read_checked_json(path.with_name("trials.json"))


def _is_lone_event_file(path: Path, _: str) -> bool:
    """Return False for two files whose names start alike, since either may be a user's copy."""
    start = ".".join(path.name.split(".")[:5])
    return len(list(path.parent.glob(f"{start}.*"))) == 1


def _is_abandoned(path: Path, _: str) -> bool:
    return time.time() - path.stat().st_mtime > _ABANDONED_SECONDS


def _layout(store: Store) -> dict[str, tuple[str, Proof]]:
    id_of_snapshot = functools.cache(lambda name: snapshot_id(store.code() / name))
    return {
        rf"runs/{_ID}\.nc": (RESULTS, lambda p, name: read_result(p).attributes.get("id") == name),
        rf"pretrain/{_ID}/(?:weights|checkpoint)\.pt": (
            PRETRAININGS,
            lambda p, _: check_archive(p),
        ),
        rf"pretrain/{_ID}/config\.json": (PRETRAININGS, _with_keys("pretrain", "seed")),
        rf"pretrain/{_ID}/history\.json": (PRETRAININGS, lambda path, _: read_history(path)),
        rf"state/{_ID}\.pt": (STATE, lambda p, _: check_archive(p)),
        rf"state/{_ID}\.json": (STATE, _with_keys("state", "pid")),
        rf"state/{_ID}\.lock": (STATE, _holding(rb"\A\Z")),
        upgrades.OBSOLETE_FILE: (STATE, _holding(upgrades.OBSOLETE_CONTENT)),
        rf"logs/{_ID}\.log": (STATE, _holding(rb"\A\Z|(?m:^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d )")),
        rf"sources/{_ID}\.json": (SOURCES, read_source),
        rf"sources/{_ID}\.pt": (SOURCES, verified_copy),
        rf"{_JOB}/(?:{_JOB_FILE})": (JOBS, _is_in_a_job),
        rf"code/{_ID}/{_CODE_FILE}": (SNAPSHOTS, lambda _, name: id_of_snapshot(name) == name),
        rf"tensorboard/[^/]+/[^/]* ([0-9a-f]{{6}})/{_EVENT_FILE}": (EVENTS, _is_lone_event_file),
    }


def find(store: Store) -> Iterator[OwnFile]:
    """Yield the files that are named like ours, but none that a link or another folder shares."""
    files, links = [], []
    for folder, subfolders, names in os.walk(store.root):
        if SHARED_MARK in names:
            subfolders.clear()
            continue
        for path in (Path(folder, name) for name in (*subfolders, *names)):
            if path.is_symlink() and not re.fullmatch(_SUBMITITS_LINK, path.name):
                links.append(path)
            elif path.is_file() or path.is_symlink():
                files.append(path)
    root, layout = store.root.resolve(), _layout(store)
    targets = {Path(os.path.realpath(link)) for link in links}
    linked = {target.relative_to(root) for target in targets if root in target.parents}
    for path in sorted(files):
        inside = path.relative_to(store.root)
        if not linked.isdisjoint([inside, *inside.parents]):
            continue
        partial = _PARTIAL.fullmatch(inside.as_posix())
        name = partial[1] + partial[2] if partial else inside.as_posix()
        for pattern, (group, proof) in layout.items():
            if found := re.fullmatch(pattern, name):
                group, proof = (PARTIALS, _is_abandoned) if partial else (group, proof)
                yield OwnFile(path, group, found[1], proof)
        if partial and re.fullmatch(r"studies/[^/]+\.json", name):
            yield OwnFile(path, PARTIALS, "", _is_abandoned)
