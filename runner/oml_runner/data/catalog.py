"""Name, count and fingerprint a data set's classes, once for each state of its files."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from oml_runner.data.files import ImageFile, PackedImage, read_all, unreadable, walk
from oml_runner.data.folders import cache_folder
from oml_runner.storage.atomic import write_json

# Raise this when the same files come to be listed differently.
_REVISION = 1

Classes = dict[str, list[ImageFile | PackedImage]]
"""Each class's images by its name. The order gives the class numbers."""


@dataclass(frozen=True)
class Published:
    """What the complete copy of a public data set is called, and how large it is."""

    name: str
    images: int


@dataclass(frozen=True)
class DataFiles:
    """A data set that has been found, but not yet read."""

    kind: str
    """With whatever else decides how its files are listed."""
    paths: list[Path]
    """The files and folders that it consists of."""
    list_classes: Callable[[], Classes]
    published: Published | None = None


@dataclass(frozen=True)
class Catalog:
    fingerprint: str
    names: list[str]
    sizes: list[int]


def catalog_of(data_files: DataFiles) -> Catalog:
    saved = cache_folder() / "catalogs" / f"{_signature(data_files)}.json"
    with suppress(OSError, ValueError, TypeError):
        return Catalog(**json.loads(saved.read_bytes()))
    classes = data_files.list_classes()
    catalog = Catalog(_fingerprint(classes), list(classes), list(map(len, classes.values())))
    with suppress(OSError):
        write_json(saved, asdict(catalog), durable=False)
    return catalog


def contents(classes: Classes) -> Iterator[tuple[ImageFile | PackedImage, bytes]]:
    return read_all(file for files in classes.values() for file in files)


def _fingerprint(classes: Classes) -> str:
    digest = hashlib.sha256(json.dumps([(n, len(files)) for n, files in classes.items()]).encode())
    for _, content in contents(classes):
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]


def _signature(data_files: DataFiles) -> str:
    """A hash that changes when any file is added, removed, renamed or written to."""
    digest = hashlib.sha256(f"{_REVISION} {data_files.kind}".encode())
    for root in data_files.paths:
        digest.update(ascii(str(root)).encode())
        for name in walk(root) if root.is_dir() else [""]:
            try:
                stat = (root / name).stat()
            except OSError as error:
                raise unreadable(root / name, error) from error
            digest.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()[:32]
