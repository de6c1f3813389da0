"""Split-mini-ImageNet in its usual layouts. A class is named as in `train/n01532829`."""

from collections.abc import Sequence
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.datasets.image_folder import list_class_folders
from oml_runner.io import packed
from oml_runner.io.catalog import Classes, DataFiles, Published
from oml_runner.io.dataset_info import SPLITS, DataPaths
from oml_runner.io.files import child, list_images
from oml_runner.io.folders import data_folder
from oml_runner.io.split_table import read_rows

_PUBLISHED = Published("mini-ImageNet", images=60_000)
_FOLDERS = ("mini_imagenet", "mini-imagenet", "miniimagenet")
# Each layout's parts, with the names that they go by.
_TABLES = [("train.csv",), ("val.csv", "validation.csv"), ("test.csv",), ("images",)]
_SPLIT_FOLDERS = [("train",), ("val", "validation"), ("test",)]
_PICKLES = [tuple(f"mini-imagenet-cache-{name}.pkl" for name in names) for names in _SPLIT_FOLDERS]
_LAYOUTS = (
    "images/ with train.csv, val.csv and test.csv; the folders train/, val/ and test/; or "
    "mini-imagenet-cache-train.pkl with its val and test"
)


def find(places: DataPaths, *, required: bool) -> DataFiles | None:
    data = data_folder(places)
    data_files = _search(data, depth=2)
    if data_files is None and required:
        raise InputError(
            f"mini-ImageNet isn't in {data}, nor in a folder there called {' or '.join(_FOLDERS)}. "
            f"It can't be downloaded: give --data a folder that holds {_LAYOUTS}."
        )
    return data_files


def split(names: Sequence[str]) -> dict[str, list[int]]:
    return {s: [n for n, name in enumerate(names) if name.startswith(f"{s}/")] for s in SPLITS}


def _search(folder: Path, depth: int) -> DataFiles | None:
    inner = child(folder, *_FOLDERS) if depth else None
    if inner and (data_files := _search(inner, depth - 1)):
        return data_files
    tables, missing_tables = _parts(folder, _TABLES)
    if not missing_tables:
        return DataFiles("mini_imagenet", tables, lambda: _from_tables(tables), _PUBLISHED)
    folders, missing_folders = _parts(folder, _SPLIT_FOLDERS)
    if not missing_folders:
        return DataFiles("mini_imagenet", folders, lambda: _from_folders(folders), _PUBLISHED)
    pickles, missing_pickles = _parts(folder, _PICKLES)
    if not missing_pickles:
        return DataFiles("mini_imagenet", pickles, lambda: _from_pickles(pickles), _PUBLISHED)
    if pickles:
        raise InputError(f"{folder}: lacks {' and '.join(missing_pickles)}.")
    # One part alone, such as a folder called "test", may be there by chance.
    if len(tables) > 1 or len(folders) > 1:
        missing = " and ".join(missing_tables if len(tables) > 1 else missing_folders)
        raise InputError(f"{folder}: lacks {missing}. mini-ImageNet needs {_LAYOUTS}.")
    return None


def _parts(folder: Path, layout: Sequence[tuple[str, ...]]) -> tuple[list[Path], list[str]]:
    """The parts that are there, and the names of those that aren't."""
    found = {names[0]: child(folder, *names) for names in layout}
    return [path for path in found.values() if path], [n for n, path in found.items() if not path]


def _from_folders(folders: list[Path]) -> Classes:
    return _joined({folder: list_class_folders(folder) for folder in folders})


def _from_pickles(paths: list[Path]) -> Classes:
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


def _from_tables(paths: list[Path]) -> Classes:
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


def _joined(splits: dict[Path, Classes]) -> Classes:
    joined: Classes = {}
    origins: dict[str, Path] = {}
    for key, (origin, classes) in zip(SPLITS, splits.items(), strict=True):
        for label in sorted(classes):
            if origins.setdefault(label, origin) != origin:
                problem = f"the class {label!r} is also in {origins[label]}"
                raise InputError(f"{origin}: {problem}. Keep each class in one split.")
            joined[f"{key}/{label}"] = classes[label]
    return joined
