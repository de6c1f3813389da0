"""Where data sets are looked for, and what planning knows of one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from oml_runner.io.cache import cache_folder
from oml_runner.io.repeated_samples import Samples

SPLITS = ("train", "validation", "test")
ABSENT = "absent"
"""The fingerprint, in a dry run, of a data set that isn't there yet."""

T = TypeVar("T")


@dataclass(frozen=True)
class DataPaths:
    data: Path | None = None
    """`--data` or `$OML_DATA`. None means the user's cache folder."""
    spec_folder: Path = Path()

    @property
    def data_folder(self) -> Path:
        return self.data.expanduser().absolute() if self.data else cache_folder()

    def candidates(self, name: str) -> list[Path]:
        """Return what a path in a spec may mean: one beside the spec, or one in the data folder."""
        folders = (self.spec_folder.absolute(), self.data_folder)
        return list(dict.fromkeys(folder / os.path.expanduser(name) for folder in folders))


@dataclass(frozen=True)
class DatasetInfo:
    fingerprint: str
    """A hash of the classes and their samples, whatever their packaging."""
    class_sizes: dict[str, list[int]] = field(default_factory=dict)
    """For each split, the number of samples in each class or function."""
    decoded: Path | None = None
    """The absolute path at which the decoded samples are cached, unless they are generated."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """The names, in the order of `class_sizes`."""
    training_sizes: dict[str, list[int]] = field(default_factory=dict)
    """Under an official split, how many of each class's first samples are for training."""
    samples: Samples | None = None
    """None if they are generated, and so never repeat."""

    def smallest_class(self, split: str) -> str:
        sizes = self.class_sizes[split]
        return self.class_names[split][sizes.index(min(sizes))]


def by_split(by_class: Sequence[T], splits: Mapping[str, Iterable[int]]) -> dict[str, list[T]]:
    """Sort a value for each class into the splits. Without any values, there are no splits."""
    return {split: [by_class[n] for n in own] for split, own in splits.items()} if by_class else {}
