"""Name, count and fingerprint a data set's classes, once for each state of its files."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from oml_runner.core.errors import DamagedFileError, InputError
from oml_runner.io.cache import cache_folder
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.io.files import Classes, naming_unreadable, read_all, walk
from oml_runner.io.pixels import look_at
from oml_runner.io.repeated_samples import digest, joined_by_class

# Raise this when the same files come to be listed differently.
_REVISION = 6


class Listing(NamedTuple):
    classes: Classes
    training_sizes: list[int] | None = None
    """Under an official split, how many of each class's first images are training images."""

    @classmethod
    def of_parts(cls, train: Classes, test: Classes, folder: Path) -> Self:
        """Join the two parts of an official split, which were found in `folder`."""
        if stray := sorted(train.keys() ^ test.keys()):
            raise InputError(f"{folder}: only one of train and test has the class {stray[0]!r}.")
        classes = {name: images + test[name] for name, images in train.items()}
        return cls(classes, list(map(len, train.values())))


class DataFiles(NamedTuple):
    """A data set that has been found, but not yet read."""

    kind: str
    """The kind, with whatever else decides how its files are listed."""
    paths: list[Path]
    """The files and folders that it consists of."""
    listing: Callable[[], Listing]


@dataclass(frozen=True)
class Catalog:
    names: list[str]
    sizes: list[int]
    digests: list[str]
    """For each class, the digests of its images' pixels, joined."""
    training_sizes: list[int] | None
    fingerprint: str = ""
    equal_files: dict[str, list[str]] = field(default_factory=dict)
    """By digest, two names of each image that occurs more than once."""

    @property
    def parted_fingerprint(self) -> str:
        """The fingerprint together with the official split, if there is one."""
        parted = digest(f"{self.fingerprint} {self.training_sizes}".encode())
        return parted if self.training_sizes else self.fingerprint


def catalog_of(data_files: DataFiles) -> Catalog:
    saved = cache_folder() / "catalogs" / f"{_signature(data_files)}.json"
    with suppress(OSError, DamagedFileError, TypeError):
        return Catalog(**read_checked_json(saved))
    catalog = _catalogue(*data_files.listing())
    with suppress(OSError):
        write_checked_json(saved, asdict(catalog), durable=False)
    return catalog


def _catalogue(classes: Classes, training_sizes: list[int] | None) -> Catalog:
    sizes = list(map(len, classes.values()))
    fingerprint = hashlib.sha256(json.dumps(list(zip(classes, sizes, strict=True))).encode())
    digests, dark, deep = [], [], 0
    first_files: dict[str, object] = {}
    equal_files = {}
    for file, content in read_all(classes):
        fingerprint.update(hashlib.sha256(content).digest())
        look = look_at(file, content)
        digests.append(look.digest)
        if (first := first_files.setdefault(look.digest, file)) is not file:
            equal_files[look.digest] = [str(first), str(file)]
        deep += look.is_deep
        dark += [file] * look.is_dark
    # A few dark images may simply show the dark.
    if 2 * len(dark) > deep:
        raise InputError(
            f"{dark[0]}: uses under a sixteenth of its range of more than 8 bits, and would be "
            f"read as black or nearly. {len(dark):,} image(s) are like that. If they hold 8, 10 "
            "or 12 bits, scale them to the full range."
        )
    joined, short = joined_by_class(digests, sizes), fingerprint.hexdigest()[:16]
    return Catalog(list(classes), sizes, joined, training_sizes, short, equal_files)


def _signature(data_files: DataFiles) -> str:
    """Return a hash that changes when any file is added, removed, renamed or written to."""
    hashed = hashlib.sha256(f"{_REVISION} {data_files.kind}".encode())
    for root in data_files.paths:
        hashed.update(ascii(str(root)).encode())
        for name in walk(root) if root.is_dir() else [""]:
            with naming_unreadable(path := root / name):
                stat = path.stat()
            hashed.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return hashed.hexdigest()[:32]
