"""Download files so that all of them arrive intact, or none does."""

import hashlib
import http.client
import urllib.request
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import filelock

from oml_runner.core.console.bars import progress
from oml_runner.core.errors import InputError
from oml_runner.io.atomic import discard_partials, replacing
from oml_runner.io.files import MAX_ARCHIVE_BYTES

TIMEOUT_SECONDS = 30.0

_CHUNK_BYTES = 1 << 16


def download_all(base_url: str, md5s: Mapping[str, str], folder: Path) -> None:
    """Put the files that `md5s` names into `folder`, unless another process just did."""
    by_hand = f"Try again, or put {' and '.join(md5s)} into a folder and name it with --data."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".download.lock"), ExitStack() as renames:
            for name, md5 in md5s.items():
                if (folder / name).exists():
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
