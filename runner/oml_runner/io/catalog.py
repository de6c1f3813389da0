"""Name, count and fingerprint a data set's classes, once for each state of its files."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

from oml_runner.core.errors import DamagedFileError, InputError
from oml_runner.io.checksums import read_checked_json, write_checked_json
from oml_runner.io.files import ImageFile, PackedImage, read_all, unreadable, walk
from oml_runner.io.folders import cache_folder

# Raise this when the same files come to be listed differently.
_REVISION = 5
_TIFF_MARKS = (b"II", b"MM")

Classes = dict[str, list[ImageFile | PackedImage]]
"""Each class's images by its name. The order gives the class numbers."""


class Listing(NamedTuple):
    classes: Classes
    training_sizes: list[int] | None = None
    """Under an official split, how many of each class's first images are training images."""

    @classmethod
    def of_parts(cls, train: Classes, test: Classes) -> Self:
        """An official split, whose two parts have the same classes."""
        classes = {name: images + test[name] for name, images in train.items()}
        return cls(classes, list(map(len, train.values())))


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
    list_classes: Callable[[], Classes | Listing]
    published: Published | None = None

    def listing(self) -> Listing:
        listed = self.list_classes()
        return listed if isinstance(listed, Listing) else Listing(listed)


@dataclass(frozen=True)
class Catalog:
    fingerprint: str
    names: list[str]
    sizes: list[int]
    digests: list[str]
    """[class]: those of its images' pixels, joined."""
    equal_files: dict[str, list[str]]
    """By digest, two names of each image that occurs more than once."""
    training_sizes: list[int] | None

    @property
    def parted_fingerprint(self) -> str:
        """The fingerprint together with the official split, if there is one."""
        if not self.training_sizes:
            return self.fingerprint
        return hashlib.sha256(f"{self.fingerprint} {self.training_sizes}".encode()).hexdigest()[:16]


def catalog_of(data_files: DataFiles) -> Catalog:
    saved = cache_folder() / "catalogs" / f"{_signature(data_files)}.json"
    with suppress(OSError, DamagedFileError, TypeError):
        return Catalog(**read_checked_json(saved))
    catalog = _catalogue(*data_files.listing())
    with suppress(OSError):
        write_checked_json(saved, asdict(catalog), durable=False)
    return catalog


def contents(classes: Classes) -> Iterator[tuple[ImageFile | PackedImage, bytes]]:
    return read_all(file for files in classes.values() for file in files)


def _catalogue(classes: Classes, training_sizes: list[int] | None) -> Catalog:
    # Pillow is imported late, so that planning on a known data set stays fast.
    from oml_runner.io.pixels import has_unusual_scale, look_at

    sizes = list(map(len, classes.values()))
    fingerprint = hashlib.sha256(json.dumps(list(zip(classes, sizes, strict=True))).encode())
    digests, dark, deep = [], [], 0
    first_files: dict[str, object] = {}
    equal_files = {}
    for file, content in contents(classes):
        fingerprint.update(hashlib.sha256(content).digest())
        if content.startswith(_TIFF_MARKS) and has_unusual_scale(content):
            # The first release misread these, so its results must not count as done.
            fingerprint.update(b"rescaled")
        look = look_at(file, content)
        digests.append(look.digest)
        if (first := first_files.setdefault(look.digest, file)) is not file:
            equal_files[look.digest] = [str(first), str(file)]
        deep += look.is_deep
        dark += [file] * look.is_dark
    # A few may be pictures of the dark.
    if 2 * len(dark) > deep:
        raise InputError(
            f"{dark[0]}: uses under a sixteenth of its range of more than 8 bits, and would be "
            f"read as black or nearly. {len(dark):,} image(s) are like that. If they hold 8, 10 "
            "or 12 bits, scale them to the full range."
        )
    remaining = iter(digests)
    joined = ["".join(itertools.islice(remaining, size)) for size in sizes]
    short = fingerprint.hexdigest()[:16]
    return Catalog(short, list(classes), sizes, joined, equal_files, training_sizes)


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
