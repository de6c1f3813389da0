"""Take the finished work of another folder, or of an archive, into a results folder."""

import errno
import filecmp
import hashlib
import io
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from oml_runner.core.errors import DamagedFileError, InputError, NewerFormatError
from oml_runner.io.atomic import temporary_beside
from oml_runner.io.checksums import checked_json, read_checked_json, write_checked_json
from oml_runner.run.housekeeping.export import SUMS
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.jobs.locks import is_held
from oml_runner.study.planning.portable import RESULTS
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.sources import read_source, verified_copy
from oml_runner.study.storage.status import is_done
from oml_runner.study.storage.store import Store, read_history, read_manifest
from oml_runner.study.storage.torch_files import check_archive

_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
_Summary = Callable[[Path, str], object]


class _MisnamedError(DamagedFileError):
    """A sound file under another run's name. It may be that run's only copy."""


def _scores(path: Path, name: str) -> object:
    result = read_result(path)
    if result.attributes.get("id", name) != name:
        raise _MisnamedError(f"{path} is another run's file.")
    return {key: array.tobytes() for key, array in result.arrays.items()}


def _curves(path: Path, name: str) -> object:
    return repr(read_history(path))


def _runs(path: Path, name: str) -> object:
    return {(run["id"], run["pretrain"], run["online"]) for run in read_manifest(path)["runs"]}


def _tensors(path: Path, name: str) -> object:
    check_archive(path)
    with zipfile.ZipFile(path) as archive:
        return [member.CRC for member in archive.infolist() if "/data/" in member.filename]


# Only these files are taken. Each function verifies one, and returns what two copies of it
# must share, which leaves out the paths that an export removes. Manifests come last, so that an
# interrupted merge lists no study before its runs are in.
_ID = r"([0-9a-f]{16})"
_KINDS: dict[str, _Summary] = {
    rf"sources/{_ID}\.json": lambda path, name: read_source(path, name).id,
    rf"sources/{_ID}\.pt": verified_copy,
    rf"pretrain/{_ID}/weights\.pt": _tensors,
    rf"pretrain/{_ID}/config\.json": lambda path, _: bool(read_checked_json(path)),
    rf"pretrain/{_ID}/history\.json": _curves,
    rf"runs/{_ID}\.nc": _scores,
    r"studies/([^./\\\0][^/\\\0]*)\.json": _runs,
}


class _Incoming(NamedTuple):
    name: str
    """Its path within a results folder."""
    origin: str
    size: int
    open: Callable[[], IO[bytes]]
    sha256: str | None = None


@dataclass
class Merge:
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Files of ours that were damaged or unfinished."""
    present: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    """Files that both sides have finished, with other contents. Ours are kept."""
    refused: list[str] = field(default_factory=list)
    """A message for each file that is damaged, or from a later release."""


def merge(store: Store, source: Path, suffix: str = "") -> Merge:
    """Take in each finished file, and add `suffix` to the names of the incoming studies."""
    if not re.fullmatch(r"[\w .+-]{0,40}", suffix):
        raise InputError(f"--suffix {suffix}: give a short word, as in --suffix=-theirs.")
    if not source.exists():
        raise InputError(f"{source} doesn't exist. Name a results folder or an export.")
    outcome = Merge()
    with ExitStack() as stack:
        files = _in_folder(source) if source.is_dir() else list(_in_archive(source, stack))
        wanted = [
            (file, found[1], summarise)
            for pattern, summarise in _KINDS.items()
            for file in files
            if (found := re.fullmatch(pattern, file.name))
        ]
        if not wanted:
            raise InputError(f"{source} holds no results. Name a results folder or an export.")
        store.create()
        with Ledger(store).locked():
            for file, name, summarise in wanted:
                _take(store, file, name, summarise, suffix, outcome)
                if summarise in (_tensors, _scores):
                    _drop_unfinished_attempt(store, name)
            for name in (name for _, name, summarise in wanted if summarise is _tensors):
                _complete_curves(store, name)
    return outcome


def _drop_unfinished_attempt(store: Store, run_id: str) -> None:
    """Remove what a worker would have removed on finishing the run."""
    checkpoints = [store.pretraining_checkpoint(run_id), store.evaluation_checkpoint(run_id)]
    left = [path for path in (*checkpoints, store.status(run_id)) if path.exists()]
    if left and is_done(store, run_id, verify=True) and not is_held(store.lock(run_id)):
        for path in left:
            path.unlink(missing_ok=True)


def _complete_curves(store: Store, run_id: str) -> None:
    """Write the curves that finished weights hold, which neither side may have had as a file."""
    if whole := store.finished_history(run_id):
        with suppress(DamagedFileError):
            if repr(store.read_history(run_id)) == repr(whole):
                return
        write_checked_json(store.history(run_id), whole)


def _take(
    store: Store, file: _Incoming, name: str, summarise: _Summary, suffix: str, outcome: Merge
) -> None:
    renamed = name + suffix if suffix and summarise is _runs else None
    target = store.manifest(renamed) if renamed else store.root / file.name
    if file.size > shutil.disk_usage(store.root).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))

    def is_unfinished(path: Path) -> bool:
        """Return True for partial curves, the only file that a run writes before it finishes."""
        return summarise is _curves and not store.reaches_the_end(name, read_history(path))

    with temporary_beside(target) as copy:
        try:
            _copy(file, copy)
            theirs = summarise(copy, name)
        except (DamagedFileError, NewerFormatError) as error:
            is_newer = isinstance(error, NewerFormatError)
            cause = "comes from a later release" if is_newer else "is damaged"
            outcome.refused.append(f"{file.origin} {cause}.")
            return
        if is_unfinished(copy):
            return
        if renamed:
            copy.write_bytes(checked_json(read_manifest(copy) | {"name": renamed}))
        try:
            is_same = filecmp.cmp(copy, target, shallow=False) or summarise(target, name) == theirs
            listed = outcome.present if is_same else outcome.conflicts
            listed = outcome.replaced if is_unfinished(target) else listed
        except FileNotFoundError:
            listed = outcome.added
        except (NewerFormatError, _MisnamedError):
            listed = outcome.conflicts
        except DamagedFileError:
            listed = outcome.replaced
        if listed is outcome.added or listed is outcome.replaced:
            copy.replace(target)
        listed.append(target.relative_to(store.root).as_posix())


def _copy(file: _Incoming, copy: Path) -> None:
    with copy.open("w+b") as written:
        try:
            with file.open() as read:
                shutil.copyfileobj(read, written)
        except _ZIP_DAMAGE as error:
            raise DamagedFileError(file.origin) from error
        written.flush()
        os.fsync(written.fileno())
        written.seek(0)
        if file.sha256 not in (None, hashlib.file_digest(written, "sha256").hexdigest()):
            raise DamagedFileError(file.origin)


def _in_folder(source: Path) -> list[_Incoming]:
    root = source / RESULTS if (source / SUMS).exists() else source  # It may be an unpacked export.
    return [
        _Incoming(str(p.relative_to(root)), str(p), p.stat().st_size, partial(io.FileIO, p))
        for p in sorted([*root.glob("*/*"), *root.glob("pretrain/*/*")])
        if p.suffix in (".json", ".pt", ".nc") and p.parent.name != "state" and p.is_file()
    ]


def _in_archive(source: Path, stack: ExitStack) -> Iterator[_Incoming]:
    """Yield the files that the list of checksums names, so that none can go missing unnoticed."""
    try:
        archive = stack.enter_context(zipfile.ZipFile(source))
        listed = next(name for name in archive.namelist() if name.endswith(f"/{SUMS}"))
        for line in archive.read(listed).decode().splitlines():
            digest, name = line.split("  ", 1)
            if name.startswith(f"{RESULTS}/"):
                member = archive.getinfo(listed.removesuffix(SUMS) + name)
                inside, read = name.removeprefix(f"{RESULTS}/"), partial(archive.open, member)
                yield _Incoming(inside, f"{source}: {name}", member.file_size, read, digest)
    except (*_ZIP_DAMAGE, KeyError, StopIteration) as error:
        problem = "is truncated, damaged, or wasn't written by oml-results export"
        raise InputError(f"{source} {problem}.") from error
