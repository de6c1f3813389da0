"""A user's images and labels in a NumPy archive. A class is named as its label is written."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.lazy import np
from oml_runner.io import packed
from oml_runner.io.catalog import Classes, DataFiles
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.folders import data_folder


def find(name: str, images: str, labels: str, places: DataPaths) -> DataFiles:
    folders = (places.spec_folder.absolute(), data_folder(places))
    candidates = dict.fromkeys(folder / os.path.expanduser(name) for folder in folders)
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise InputError(f"dataset.file: there is no file at {' or '.join(map(str, candidates))}.")
    return DataFiles(f"npz {images!r} {labels!r}", [path], lambda: _classes(path, images, labels))


def _classes(path: Path, images_name: str, labels_name: str) -> Classes:

    from oml_runner.io.arrays import as_whole_numbers

    with packed.opened(path, "a .npz archive") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
        if start and not start.startswith(b"PK"):
            is_npy = start == np.lib.format.MAGIC_PREFIX
            found = "is a .npy file, which holds only one array" if is_npy else "is no .npz archive"
            fix = f"np.savez(file, {images_name}=..., {labels_name}=...)"
            raise InputError(f"dataset.file: {path} {found}. Save images and labels with {fix}.")
        file.seek(0)
        with np.load(file) as archive:
            images = _array(archive, "images", images_name, path, "np.stack(images)")
            labels = _array(archive, "labels", labels_name, path, "labels.astype(str)")
        labels = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    labels = as_whole_numbers(labels)
    if labels.dtype.kind not in "iuU" or labels.size != len(images):
        raise InputError(
            f"dataset.labels: should be a whole number or a string for each of the {len(images)} "
            f"images, but {path} has {labels.dtype} {list(labels.shape)}."
        )
    classes = packed.by_class(path, images, map(str, labels.ravel().astype(str)))
    return {name: classes[name] for name in map(str, np.unique(labels).astype(str))}


def _array(archive: Mapping[str, Any], key: str, name: str, path: Path, instead: str) -> Any:

    if name not in archive:
        raise InputError(f"dataset.{key}: {path} has no {name!r}. {suggest(name, archive)}")
    try:
        return np.atleast_1d(archive[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            f"dataset.{key}: {path} holds them as Python objects, which can run code when they "
            f"are read. Save {instead} instead."
        ) from error
