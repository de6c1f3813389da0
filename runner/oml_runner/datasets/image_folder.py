"""A user's own images, as a folder per class. A class is named as in `train/cat`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from oml_runner.core.errors import InputError
from oml_runner.core.settings import Unhashed
from oml_runner.datasets.class_patterns import Patterns, TestPatterns, split_by_patterns
from oml_runner.datasets.images import Images
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.dataset_info import DataPaths
from oml_runner.io.files import list_class_folders


class ImageFolder(Images):
    """Your own images, as a folder per class."""

    kind: Literal["image_folder"]
    colour: bool = True
    """Read images as RGB. Otherwise they are turned to grey."""
    train: Patterns = Field(default=[])
    """Classes for pretraining, as names or patterns such as `"cat_*"`."""
    validation: Patterns = Field(default=[])
    """Classes for choosing rates and grid points."""
    test: TestPatterns
    """Classes for the reported streams."""
    folder: Annotated[str, Unhashed]
    """The folder of class folders: absolute, or relative to the spec or to `--data`."""

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def split(self, names: Sequence[str]) -> list[str | None]:
        return split_by_patterns(names, self.train, self.validation, self.test)

    def find(self, paths: DataPaths, *, download: bool) -> DataFiles:
        candidates, given = paths.candidates(self.folder), Path(os.path.expanduser(self.folder))
        if not given.is_absolute() and paths.data_folder.name == given.name:
            candidates.append(paths.data_folder)
        if not (root := next(filter(Path.is_dir, candidates), None)):
            tried = " or ".join(map(str, candidates))
            raise InputError(f"dataset.folder: there is no folder at {tried}.")
        depth = 1 + max(name.count("/") for name in (*self.train, *self.validation, *self.test))
        kind = f"image_folder {depth}"
        return DataFiles(kind, [root], lambda: Listing(list_class_folders(root, depth)))
