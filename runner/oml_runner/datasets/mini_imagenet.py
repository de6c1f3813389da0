"""Split-mini-ImageNet in its usual layouts. A class is named as in `train/n01532829`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.datasets.images import Images
from oml_runner.io import packed
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.dataset_info import SPLITS, Splits
from oml_runner.io.files import Classes, children, list_class_folders, list_images
from oml_runner.io.published import Published
from oml_runner.io.split_table import read_rows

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

    published: ClassVar = Published(
        "mini-ImageNet",
        60_000,
        ("mini_imagenet", "mini-imagenet", "miniimagenet"),
        _files_in,
        _LAYOUTS,
    )

    kind: Literal["mini_imagenet"]

    def split(self, names: Sequence[str]) -> Splits:
        return {s: [n for n, own in enumerate(names) if own.startswith(f"{s}/")] for s in SPLITS}


def _from_folders(folders: list[Path]) -> Listing:
    return _joined({folder: list_class_folders(folder) for folder in folders})


def _from_pickles(paths: list[Path]) -> Listing:
    splits = {}
    for path in paths:
        with packed.opened(path, "a pickle of mini-ImageNet") as file:
            content = packed.unpickle(file)
            name_of = {row: name for name, rows in content["class_dict"].items() for row in rows}
            images = content["image_data"]
            splits[path] = packed.by_class(
                path, images, map(name_of.__getitem__, range(len(images)))
            )
    return _joined(splits)


def _from_tables(paths: list[Path]) -> Listing:
    *tables, folder = paths
    # Rows only pick from this listing, so that no row can lead outside the folder.
    images = {"/".join(file.parts): file for file in list_images(folder)}
    listed: dict[str, str] = {}
    splits: dict[Path, Classes] = {table: {} for table in tables}
    for table, classes in splits.items():
        for line, filename, label in sorted(read_rows(table), key=lambda row: row.filename):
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
