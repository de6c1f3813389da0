"""A user's images and labels in a NumPy archive. A class is named as its label is written."""

import os
from pathlib import Path

from oml_runner.data import packed
from oml_runner.data.catalog import Classes, DataFiles
from oml_runner.data.folders import data_folder
from oml_runner.data.model import Places
from oml_runner.errors import InputError, suggest


def find(name: str, images: str, labels: str, places: Places) -> DataFiles:
    folders = (places.spec_folder.absolute(), data_folder(places))
    candidates = dict.fromkeys(folder / os.path.expanduser(name) for folder in folders)
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise InputError(f"dataset.file: there is no file at {' or '.join(map(str, candidates))}.")
    return DataFiles(f"npz {images!r} {labels!r}", [path], lambda: _classes(path, images, labels))


def _classes(path: Path, images_name: str, labels_name: str) -> Classes:
    import numpy as np

    with packed.opened(path, "a .npz archive") as file, np.load(file) as archive:
        for key, name in (("images", images_name), ("labels", labels_name)):
            if name not in archive:
                raise InputError(f"dataset.{key}: {path} has no {name!r}. {suggest(name, archive)}")
        images = archive[images_name]
        try:
            labels = archive[labels_name]
        except ValueError as error:
            raise InputError(
                f"dataset.labels: {path} holds them as Python objects, which can run code when "
                "they are read. Save labels.astype(str) instead."
            ) from error
        if labels.dtype.kind == "S":
            labels = np.char.decode(labels, "utf-8")
    if labels.dtype.kind not in "iuU" or labels.size != len(images):
        raise InputError(
            f"dataset.labels: should be a whole number or a string for each of the {len(images)} "
            f"images, but {path} has {labels.dtype} {list(labels.shape)}."
        )
    classes = packed.by_class(path, images, map(str, labels.ravel().astype(str)))
    return {name: classes[name] for name in map(str, np.unique(labels).astype(str))}
