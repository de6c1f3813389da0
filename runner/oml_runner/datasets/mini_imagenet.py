"""Split-mini-ImageNet in its usual layouts. A class is named as in `train/n01532829`."""

import csv
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.datasets.images import Images
from oml_runner.io import packed
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.dataset_info import SPLITS
from oml_runner.io.files import Classes, children, composed, list_class_folders, list_images
from oml_runner.io.published import Published
from oml_runner.io.toml_file import read_text

MAX_TABLE_BYTES = 20_000_000

_FOLDERS = ("mini_imagenet", "mini-imagenet", "miniimagenet")
_COLUMNS = ("filename", "label")
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20
# Each part of a layout goes by any of these names.
_TABLES = [("train.csv",), ("val.csv", "validation.csv"), ("test.csv",), ("images",)]
_SPLIT_FOLDERS = [("train",), ("val", "validation"), ("test",)]
_PICKLES = [tuple(f"mini-imagenet-cache-{name}.pkl" for name in names) for names in _SPLIT_FOLDERS]
_LAYOUTS = (
    "images/ with train.csv, val.csv and test.csv; the folders train/, val/ and test/; or "
    "mini-imagenet-cache-train.pkl with its val and test"
)


def _files_in(folder: Path) -> DataFiles | None:
    lacking = None
    # One part alone, such as a folder called "test", may be there by chance. A pickle can't.
    for layout, read, by_chance in (
        (_TABLES, _from_tables, 1),
        (_SPLIT_FOLDERS, _from_folders, 1),
        (_PICKLES, _from_pickles, 0),
    ):
        parts, missing = children(folder, layout)
        if not missing:
            return DataFiles("mini_imagenet", parts, functools.partial(read, parts))
        if len(parts) > by_chance:
            lacking = lacking or missing
    if lacking:
        raise InputError(f"{folder}: lacks {lacking}. mini-ImageNet needs {_LAYOUTS}.")
    return None


class MiniImageNet(Images):
    """Split-mini-ImageNet, read from `--data`: 64 training, 16 validation and 20 test classes."""

    published: ClassVar = Published("mini-ImageNet", 60_000, _FOLDERS, _files_in, _LAYOUTS)

    kind: Literal["mini_imagenet"]

    def split(self, names: Sequence[str]) -> list[str]:
        return [name.partition("/")[0] for name in names]


def _from_folders(folders: list[Path]) -> Listing:
    return _joined({folder: list_class_folders(folder) for folder in folders})


def _from_pickles(paths: list[Path]) -> Listing:
    splits = {}
    for path in paths:
        with packed.opened(path, "a pickle of mini-ImageNet") as file:
            content = packed.unpickle(file)
            name_of = {row: name for name, rows in content["class_dict"].items() for row in rows}
            images = content["image_data"]
            splits[path] = packed.by_class(path, images, [name_of[n] for n in range(len(images))])
    return _joined(splits)


def _from_tables(paths: list[Path]) -> Listing:
    *tables, folder = paths
    # Rows only pick from this listing, so that no row can lead outside the folder.
    images = {"/".join(file.parts): file for file in list_images(folder)}
    listed: dict[str, str] = {}
    splits: dict[Path, Classes] = {table: {} for table in tables}
    for table, classes in splits.items():
        for filename, line, label in sorted(_rows(table)):
            where = f"{table}: line {line}: {filename!r}"
            if filename not in images:
                raise InputError(f"{where} isn't an image in {folder}.")
            if filename in listed:
                raise InputError(f"{where} is already on {listed[filename]}. Remove one of them.")
            listed[filename] = f"line {line} of {table.name}"
            classes.setdefault(label, []).append(images[filename])
        if not classes:
            raise InputError(f"{table}: lists no images.")
    return _joined(splits)


def _joined(splits: dict[Path, Classes]) -> Listing:
    joined: Classes = {}
    origins: dict[str, Path] = {}
    for key, (origin, classes) in zip(SPLITS, splits.items(), strict=True):
        for label in sorted(classes):
            if origins.setdefault(label, origin) != origin:
                problem = f"the class {label!r} is also in {origins[label]}"
                raise InputError(f"{origin}: {problem}. Keep each class in one split.")
            joined[f"{key}/{label}"] = classes[label]
    return Listing(joined)


def _rows(path: Path) -> Iterator[tuple[str, int, str]]:
    """Yield each filename, its line and its label, also from a table that a spreadsheet saved."""
    text = composed(read_text(path, MAX_TABLE_BYTES))
    header, delimiter, columns = _find_header(text, path)
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):
                raise csv.Error("a quote isn't closed")
            if line > header and any(map(str.strip, cells)):
                filename, label = (cells[n].strip() if n < len(cells) else "" for n in columns)
                if not (filename and label):
                    raise InputError(f"{path}: line {line} needs both a filename and a label.")
                yield filename, line, label
            line += 1
    except csv.Error as error:
        raise InputError(f"{path}: line {line} isn't valid CSV: {error}.") from error


def _find_header(text: str, path: Path) -> tuple[int, str, list[int]]:
    """Return the header's line, its delimiter and our columns. A title may come before it."""
    for line, content in enumerate(text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            cells = [cell.strip().strip('"').strip().lower() for cell in content.split(delimiter)]
            if all(cells.count(name) == 1 for name in _COLUMNS):
                return line, delimiter, [cells.index(name) for name in _COLUMNS]
    raise InputError(f"{path}: needs a header line with one column each of filename and label.")
