"""Find a public data set in the data folder, or download it."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import filelock

from oml_runner.core.console.bars import progress
from oml_runner.core.console.messages import say_once
from oml_runner.core.errors import InputError
from oml_runner.io.atomic import discard_partials, replacing
from oml_runner.io.cache import cache_folder
from oml_runner.io.catalog import Catalog, DataFiles
from oml_runner.io.files import MAX_ARCHIVE_BYTES, child

TIMEOUT_SECONDS = 30.0

_CHUNK_BYTES = 1 << 16
_STAND_IN_SHARE = 0.1
"""A copy with a larger share of the images than this is meant to be the real one."""


class Download(NamedTuple):
    url: str
    mirror_variable: str
    """The environment variable that may name another address."""
    md5s: Mapping[str, str]
    """The checksum of each file, by its name."""


class Published(NamedTuple):
    """A public data set: how to find it, and how to tell a complete copy."""

    name: str
    images: int
    folders: tuple[str, ...]
    """The names of the folders that it is kept in. A download goes into the first."""
    files_in: Callable[[Path], DataFiles | None]
    """The function that finds its files in one folder, and doesn't look further down."""
    source: Download | str
    """Where it is downloaded from, or else what a folder has to hold."""
    fingerprint: str | None = None
    """That of a complete copy, if all its forms have the same."""
    classes: int | None = None
    """Their number, if only that tells it from another data set."""

    def find(self, data: Path, *, download: bool) -> DataFiles | None:
        """Return its files, or None if they are absent and `download` is False."""
        if found := self._search(data, depth=2):
            return found
        if isinstance(self.source, Download):
            folder = self._download_folder(data)
            if download and not self.files_in(folder):
                _download_all(self.source, folder)
            return self.files_in(folder)
        if download:
            tried = f"in {data}, nor in a folder there called {' or '.join(self.folders)}"
            fix = f"Give --data a folder that holds {self.source}."
            raise InputError(f"{self.name} isn't {tried}. {fix}")
        return None

    def check(self, catalog: Catalog, folder: Path) -> None:
        """Refuse a copy that isn't the real data set, unless it is a small stand-in for tests."""
        if (images := sum(catalog.sizes)) != self.images:
            why = f"it has {images:,} images instead of {self.images:,}"
        elif self.classes not in (None, len(catalog.sizes)):
            why = f"it has {len(catalog.sizes):,} classes instead of {self.classes:,}"
        elif self.fingerprint not in (None, catalog.parted_fingerprint):
            why = "its images or labels are other than the published ones"
        else:
            return
        found = f"{folder} isn't the complete {self.name}: {why}."
        if images > _STAND_IN_SHARE * self.images:
            fix = 'Name its own folder, copy it again, or use kind = "image_folder" or "npz".'
            raise InputError(f"{found} {fix}")
        say_once(f"Note: {found}")

    def _search(self, folder: Path, depth: int) -> DataFiles | None:
        # Its own folder comes first, because the one above may hold another data set's files.
        for name in self.folders if depth else ():
            if (inner := child(folder, name)) and (found := self._search(inner, depth - 1)):
                return found
        return self.files_in(folder)

    def _download_folder(self, data: Path) -> Path:
        # A folder such as `raw` may come to hold another data set, whose files have these names.
        folder = data if data.name.lower() == self.folders[0] else data / self.folders[0]
        writable = os.access(folder if folder.exists() else data, os.W_OK)
        return folder if writable or not data.exists() else cache_folder() / self.folders[0]


def _download_all(source: Download, folder: Path) -> None:
    """Put the files into `folder`, so that all of them arrive intact, or none does."""
    base_url, md5s = os.environ.get(source.mirror_variable) or source.url, source.md5s
    by_hand = f"Try again, or put {' and '.join(md5s)} into a folder and name it with --data."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".download.lock"), ExitStack() as renames:
            for name, md5 in md5s.items():
                if (folder / name).exists():  # Another process has just downloaded it.
                    continue
                discard_partials(folder / name)
                url = f"{base_url.rstrip('/')}/{name}"
                temporary = renames.enter_context(replacing(folder / name))
                try:
                    _download(url, md5, temporary)
                except (OSError, ValueError, http.client.HTTPException) as error:
                    cause = getattr(error, "reason", error)
                    raise InputError(f"{url}: the download failed: {cause}. {by_hand}") from error
    except OSError as error:
        problem = f"can't hold the download: {error.strerror or error}"
        raise InputError(f"{folder}: {problem}. Name another folder with --data.") from error


def _download(url: str, md5: str, path: Path) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        announced = int(response.headers.get("Content-Length", 0))
        with progress(f"Downloading {url.rpartition('/')[2]}", announced or None) as advance:
            while chunk := response.read(_CHUNK_BYTES):
                if max(announced, file.tell() + len(chunk)) > MAX_ARCHIVE_BYTES:
                    raise ValueError(f"it is larger than the limit of {MAX_ARCHIVE_BYTES:,} bytes")
                file.write(chunk)
                digest.update(chunk)
                advance(len(chunk))
        if file.tell() < announced:
            raise ValueError(f"it broke off after {file.tell():,} of {announced:,} bytes")
    if digest.hexdigest() != md5:
        raise ValueError(f"its MD5 sum is {digest.hexdigest()}, but should be {md5}")
