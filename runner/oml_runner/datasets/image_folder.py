"""A user's own images, as a folder per class. A class is named as in `train/cat`."""

import fnmatch
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from oml_runner.core.errors import InputError, suggest
from oml_runner.io.catalog import Classes, DataFiles
from oml_runner.io.dataset_info import SPLITS, DataPaths
from oml_runner.io.files import composed, list_images
from oml_runner.io.folders import data_folder

_SUGGESTION_WIDTH = 200


def find(name: str, places: DataPaths, depth: int = 1) -> DataFiles:
    """The classes are the folders that lie `depth` levels down."""
    folder = Path(os.path.expanduser(name))
    data = data_folder(places)
    candidates = [places.spec_folder.absolute() / folder, data / folder]
    if not folder.is_absolute() and data.name == folder.name:
        candidates.append(data)
    root = next((candidate for candidate in candidates if candidate.is_dir()), None)
    if root is None:
        tried = " or ".join(dict.fromkeys(map(str, candidates)))
        raise InputError(f"dataset.folder: there is no folder at {tried}.")
    return DataFiles(f"image_folder {depth}", [root], lambda: list_class_folders(root, depth))


def list_class_folders(root: Path, depth: int = 1) -> Classes:
    classes: Classes = {}
    for file in list_images(root):
        if len(parts := file.parts) > depth:
            classes.setdefault("/".join(parts[:depth]), []).append(file)
    if not classes:
        raise InputError(f"{root}: holds no folders of images. Give each class its own folder.")
    return classes


def split(names: Sequence[str], patterns: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    known = set(names)
    split_of: dict[str, str] = {}
    for key in SPLITS:
        for pattern in map(composed, patterns[key]):
            for name in _matching(pattern, known, key):
                if split_of.setdefault(name, key) != key:
                    raise InputError(
                        f"dataset.{key}: {pattern!r} takes the class {name!r}, which is also in "
                        f"dataset.{split_of[name]}. Keep each class in one split."
                    )
    return {key: [n for n, name in enumerate(names) if split_of.get(name) == key] for key in SPLITS}


def _matching(pattern: str, names: set[str], key: str) -> list[str]:
    # A name such as "cats [old]" means itself, although it could be read as a pattern.
    if pattern in names:
        return [pattern]
    if matches := sorted(name for name in names if fnmatch.fnmatchcase(name, pattern)):
        return matches
    fix = textwrap.shorten(suggest(pattern, names), _SUGGESTION_WIDTH, placeholder=" ...")
    raise InputError(f"dataset.{key}: {pattern!r} matches no folder of images or label. {fix}")
