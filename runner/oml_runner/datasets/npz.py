"""A user's images and labels in a NumPy archive. A class is named as its label is written."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.lazy import np
from oml_runner.core.settings import Unhashed
from oml_runner.datasets.class_patterns import Patterns, TestPatterns, split_by_patterns
from oml_runner.datasets.images import Images
from oml_runner.io import packed
from oml_runner.io.arrays import as_whole_numbers
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.dataset_info import DataPaths


class Npz(Images):
    """Your own images and their labels, as two arrays of a `.npz` file."""

    kind: Literal["npz"]
    colour: bool = True
    """Read images as RGB. Otherwise they are turned to grey."""
    train: Patterns = Field(default=[])
    """Classes for pretraining, as names or patterns such as `"cat_*"`."""
    validation: Patterns = Field(default=[])
    """Classes for choosing rates and grid points."""
    test: TestPatterns
    """Classes for the reported streams."""
    file: Annotated[str, Unhashed]
    """The file: absolute, or relative to the spec or to `--data`."""
    images: Annotated[str, Unhashed] = "images"
    """The name of the images' array."""
    labels: Annotated[str, Unhashed] = "labels"
    """The name of the labels' array."""

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    def split(self, names: Sequence[str]) -> list[str | None]:
        return split_by_patterns(names, self.train, self.validation, self.test)

    def find(self, paths: DataPaths, *, download: bool) -> DataFiles:
        candidates = paths.candidates(self.file)
        if not (path := next(filter(Path.is_file, candidates), None)):
            tried = " or ".join(map(str, candidates))
            raise InputError(f"dataset.file: there is no file at {tried}.")
        kind = f"npz {self.images!r} {self.labels!r}"
        return DataFiles(kind, [path], lambda: _listing(path, self.images, self.labels))


def _listing(path: Path, images_name: str, labels_name: str) -> Listing:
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
        wanted = f"should be a whole number or a string for each of the {len(images)} images"
        found = f"{path} has {labels.dtype} {list(labels.shape)}"
        raise InputError(f"dataset.labels: {wanted}, but {found}.")
    classes = packed.by_class(path, images, map(str, labels.ravel().astype(str)))
    return Listing({name: classes[name] for name in map(str, np.unique(labels).astype(str))})


def _array(archive: Mapping[str, Any], key: str, name: str, path: Path, instead: str) -> Any:
    if name not in archive:
        raise InputError(f"dataset.{key}: {path} has no {name!r}. {suggest(name, archive)}")
    try:
        return np.atleast_1d(archive[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        found = f"{path} holds them as Python objects, which can run code when they are read"
        raise InputError(f"dataset.{key}: {found}. Save {instead} instead.") from error
