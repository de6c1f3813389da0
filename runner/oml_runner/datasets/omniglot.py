"""Split-Omniglot. A class is named as in `background/Greek/character01`."""

import os
from collections.abc import Sequence
from pathlib import Path

from oml_runner.core.errors import InputError
from oml_runner.io.catalog import Classes, DataFiles, Published
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.download import download_all
from oml_runner.io.files import child, list_images
from oml_runner.io.folders import cache_folder, data_folder

OFFICIAL_URL = "https://github.com/brendenlake/omniglot/raw/master/python"
MD5S = {
    "images_background.zip": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation.zip": "6b91aef0f799c5bb55b94e3f2daec811",
}
CLASSES = {"background": 964, "evaluation": 659}
DRAWERS = 20
MAX_STAND_IN_ALPHABETS = 10
"""A half with more alphabets than this is meant to be the real one, and must be complete."""

_PUBLISHED = Published("Omniglot", images=DRAWERS * sum(CLASSES.values()))
# Ours, torchvision's, and those of the official repository.
_FOLDERS = ("omniglot", "omniglot-py", "omniglot-master", "python")
_FIX = "Copy Omniglot again, or remove both halves to have it downloaded."


def find(places: DataPaths, *, download: bool) -> DataFiles | None:
    data = data_folder(places)
    target = _download_folder(data)
    found = _search(data, depth=2) or _search(target, depth=0)
    if found or not download:
        return found
    download_all(os.environ.get("OML_OMNIGLOT_URL") or OFFICIAL_URL, MD5S, target)
    return _search(target, depth=0)


def split(names: Sequence[str], validation_alphabets: int) -> dict[str, list[int]]:
    alphabet_of = [name.rpartition("/")[0] for name in names]
    background = [a for a in dict.fromkeys(alphabet_of) if a.startswith("background/")]
    total, wanted = len(background), validation_alphabets
    if wanted >= total:
        raise InputError(
            f"dataset.validation_alphabets: {wanted} leaves none of the {total} background "
            "alphabets for pretraining."
        )
    # The middle alphabet of each of `wanted` equal stretches.
    held_out = {background[(2 * i + 1) * total // (2 * wanted)] for i in range(wanted)}
    split_of = {a: "validation" if a in held_out else "train" for a in background}
    splits: dict[str, list[int]] = {"train": [], "validation": [], "test": []}
    for number, alphabet in enumerate(alphabet_of):
        splits[split_of.get(alphabet, "test")].append(number)
    return splits


def _download_folder(data: Path) -> Path:
    folder = data if data.name.lower() in _FOLDERS else data / "omniglot"
    writable = os.access(folder if folder.exists() else data, os.W_OK)
    return folder if writable or not data.exists() else cache_folder() / "omniglot"


def _search(folder: Path, depth: int) -> DataFiles | None:
    # An archive comes first: it is faster to read than what was unpacked from it.
    found = {half: child(folder, f"images_{half}.zip", f"images_{half}") for half in CLASSES}
    halves = {half: path for half, path in found.items() if path}
    if halves:
        if len(halves) == 1:
            (half,) = found.keys() - halves.keys()
            missing = f"images_{half}.zip, or the folder images_{half}, is missing"
            raise InputError(f"{folder}: holds only half of Omniglot: {missing}. {_FIX}")
        return DataFiles(
            "omniglot", list(halves.values()), lambda: _list_classes(halves), _PUBLISHED
        )
    for name in _FOLDERS if depth else ():
        if (inner := child(folder, name)) and (data_files := _search(inner, depth - 1)):
            return data_files
    return None


def _list_classes(halves: dict[str, Path]) -> Classes:
    classes: Classes = {}
    for half, root in halves.items():
        classes |= _list_half(half, root)
    return classes


def _list_half(half: str, root: Path) -> Classes:
    # Tools wrap the alphabets in any number of folders, so only a name's end counts.
    # Files are named <character's id>_<drawer>.png, so their order is that of the drawers.
    classes: Classes = {}
    for file in sorted(list_images(root), key=lambda file: file.parts[-3:]):
        if len(parts := file.parts) >= 3:
            classes.setdefault("/".join([half, *parts[-3:-1]]), []).append(file)
    if not classes:
        raise InputError(f"{root}: holds no images as <alphabet>/<character>/<image>. {_FIX}")
    for name, files in classes.items():
        if len(files) != DRAWERS:
            found = f"{name.partition('/')[2]} has {len(files)} images instead of {DRAWERS}"
            raise InputError(f"{root}: {found}. {_FIX}")
    alphabets = len({name.rpartition("/")[0] for name in classes})
    if alphabets > MAX_STAND_IN_ALPHABETS and len(classes) != CLASSES[half]:
        found = f"has {len(classes)} classes in {alphabets} alphabets"
        raise InputError(f"{root}: {found}, but Omniglot's has {CLASSES[half]} classes. {_FIX}")
    return classes
