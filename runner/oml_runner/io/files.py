"""List and read image files, in a folder or in a zip archive alike."""

from __future__ import annotations

import functools
import itertools
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from oml_runner.core.errors import InputError
from oml_runner.core.lazy import NDArray, np

MAX_ARCHIVE_BYTES = 200_000_000
MAX_ARCHIVE_MEMBERS = 200_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_IMAGE_BYTES = 200_000_000

_IMAGE_SUFFIXES = (
    *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    # These can't be decoded. Listing them gets them refused by name, not silently left out.
    *(".avif", ".heic", ".heif"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_MEMBER_MARK = b"PK\x01\x02"
# zipfile raises RuntimeError for a password or an unknown compression.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class ImageFile(NamedTuple):
    root: Path
    """A folder or a zip archive."""
    name: str
    """The path from the root to the file, as the root spells it."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The name's folders and file, spelled the same on every system."""
        return tuple(composed(self.name).replace("\\", "/").removeprefix("./").split("/"))

    def __str__(self) -> str:
        return f"{self.root}{os.sep}{self.name}"


class PackedImage(NamedTuple):
    """One of the images that a file holds as an array."""

    file: Path
    number: int
    pixels: NDArray[np.uint8]
    """[row, column, channel]"""

    def content(self) -> bytes:
        """Return it as a PPM or PGM file, so that it is fingerprinted as any other image."""
        rows, columns, channels = self.pixels.shape
        header = f"P{6 if channels == 3 else 5} {columns} {rows} 255\n"
        return header.encode() + self.pixels.tobytes()

    def __str__(self) -> str:
        return f"{self.file}: image {self.number}"


Classes = dict[str, list[ImageFile | PackedImage]]
"""Each class's images by its name. The order gives the class numbers."""


def composed(name: str) -> str:
    """Spell accents in one way. macOS often stores them apart from their letters."""
    return unicodedata.normalize("NFC", name)


@contextmanager
def naming_unreadable(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror or error}.") from error


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Return what a folder holds, in name order, without what operating systems leave there."""
    with naming_unreadable(folder), os.scandir(folder) as found:
        return sorted((e for e in found if not _is_stray(e.name)), key=lambda e: e.name)


def child(folder: Path, *names: str) -> Path | None:
    """Return the first of the lower-case `names` that the folder holds, in any letter case."""
    held = {entry.name.lower(): entry.name for entry in entries(folder)} if folder.is_dir() else {}
    return next((folder / held[name] for name in names if name in held), None)


def children(folder: Path, wanted: Iterable[tuple[str, ...]]) -> tuple[list[Path], str]:
    """Return the `wanted` entries, each under any of its names, and in words the missing ones."""
    found = {names[0]: child(folder, *names) for names in wanted}
    missing = " and ".join(name for name, path in found.items() if not path)
    return [path for path in found.values() if path], missing


def list_images(root: Path) -> list[ImageFile]:
    """Return the images anywhere within a folder or a zip archive, in name order."""
    if root.is_dir():
        names = list(walk(root))
    else:
        with _reading(root, root), _open(root) as archive:
            names = archive.namelist()
    files = (ImageFile(root, name) for name in names if name.lower().endswith(_IMAGE_SUFFIXES))
    images = (file for file in files if not any(map(_is_stray, file.parts)))
    return sorted(images, key=lambda file: "\0".join(file.parts))


def list_class_folders(root: Path, depth: int = 1) -> Classes:
    """Return as classes the folders that lie `depth` levels down."""
    classes: Classes = {}
    for file in list_images(root):
        if len(parts := file.parts) > depth:
            classes.setdefault("/".join(parts[:depth]), []).append(file)
    if not classes:
        raise InputError(f"{root}: holds no folders of images. Give each class its own folder.")
    return classes


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the relative names of all files within a folder. Links are followed."""
    real = folder.resolve()
    if real in ancestors:
        raise InputError(f"{folder}: links to a folder that holds it. Remove the link.")
    for entry in entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in walk(Path(entry), (*ancestors, real)))
        else:
            yield entry.name


def read_all(classes: Classes) -> Iterator[tuple[ImageFile | PackedImage, bytes]]:
    """Yield each image with its content. Archives are read in place, and never unpacked."""
    with ExitStack() as stack:

        @functools.cache
        def archive(root: Path) -> zipfile.ZipFile | None:
            return None if root.is_dir() else stack.enter_context(_open(root))

        for file in itertools.chain(*classes.values()):
            if isinstance(file, PackedImage):
                yield file, file.content()
                continue
            with _reading(file, file.root):
                content = _read(file, archive(file.root))
            yield file, content


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _read(file: ImageFile, archive: zipfile.ZipFile | None) -> bytes:
    path = file.root / file.name
    size = archive.getinfo(file.name).file_size if archive else path.stat().st_size
    check_limit(file, size, MAX_IMAGE_BYTES, "bytes")
    with archive.open(file.name) if archive else path.open("rb") as opened:
        return opened.read(size)


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    check_limit(path, path.stat().st_size, MAX_ARCHIVE_BYTES, "bytes")
    # Counted before opening, because zipfile builds an object for every member.
    check_limit(path, path.read_bytes().count(_MEMBER_MARK), MAX_ARCHIVE_MEMBERS, "members")
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(path, unpacked, MAX_UNPACKED_BYTES, "bytes when unpacked")
        yield archive


def check_limit(path: object, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise InputError(f"{path}: has {amount:,} {unit}, more than the limit of {limit:,}.")


@contextmanager
def _reading(file: object, root: Path) -> Iterator[None]:
    try:
        with naming_unreadable(file):
            yield
    except _ZIP_ERRORS as error:
        problem = f"is truncated or damaged ({error})"
        raise InputError(f"{root}: {problem}. Copy or download it again.") from error
