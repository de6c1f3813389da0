"""DatasetInfo images when planning, decode them before any job starts, and load them in a job."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from oml_runner.core.console.messages import say_once
from oml_runner.core.errors import InputError
from oml_runner.core.lazy import np
from oml_runner.io.catalog import Catalog, DataFiles, catalog_of
from oml_runner.io.dataset_info import DataPaths, DatasetInfo, ImageSet
from oml_runner.io.folders import cache_folder, check_data_folder, unreadable_cache
from oml_runner.io.repeated_samples import Samples

if TYPE_CHECKING:
    from oml_runner.datasets.images import Images

# Raise this when the same files come to give other pixels, or the index changes.
_DECODING_REVISION = 3
_STAND_IN_SHARE = 0.1
"""Of a public data set's images. A larger copy is meant to be the real one."""

T = TypeVar("T")


def survey(dataset: Images, places: DataPaths, *, download: bool) -> DatasetInfo | None:
    """Find and fingerprint the data. None means that it is absent and `download` is False."""
    data_files = _find(dataset, places, download=download)
    if data_files is None:
        return None
    catalog = catalog_of(data_files)
    _check_complete(data_files, sum(catalog.sizes))
    splits = dataset.split(catalog.names)
    training = catalog.training_sizes if dataset.keeps_official_split else None
    training_sizes = _by_split(training, splits) if training else {}
    digests = _by_split(catalog.digests, splits)
    return DatasetInfo(
        catalog.parted_fingerprint if training else catalog.fingerprint,
        _by_split(catalog.sizes, splits),
        _decoded_path(dataset, catalog),
        _by_split(catalog.names, splits),
        training_sizes=training_sizes,
        samples=Samples(digests, True, training_sizes.get("test", ()), catalog.equal_files),
    )


def _by_split(by_class: Sequence[T], splits: dict[str, list[int]]) -> dict[str, list[T]]:
    return {split: [by_class[n] for n in numbers] for split, numbers in splits.items()}


def _check_complete(data_files: DataFiles, images: int) -> None:
    if not (published := data_files.published) or images == published.images:
        return
    found = (
        f"{data_files.paths[0].parent} isn't the complete {published.name}: "
        f"it has {images:,} images instead of {published.images:,}."
    )
    if images > _STAND_IN_SHARE * published.images:
        raise InputError(f'{found} Copy it again, or read it with kind = "image_folder" or "npz".')
    say_once(f"Note: {found}")


def decode(dataset: Images, places: DataPaths) -> None:
    """Make sure that the file which `survey` names holds the decoded images."""
    # NumPy and Pillow are imported late, so that planning stays fast.
    from oml_runner.io.decoded import ensure_decoded

    data_files = _find(dataset, places, download=True)
    assert data_files is not None
    path = _decoded_path(dataset, catalog_of(data_files))
    ensure_decoded(path, data_files, dataset)


def load(dataset: Images, decoded: Path) -> ImageSet:
    """Map the decoded images into memory. This needs neither their source nor the network."""

    from oml_runner.io.decoded import read_decoded

    try:
        images, index = read_decoded(decoded)
    except OSError as error:
        raise unreadable_cache(decoded, "decoded images", error) from error
    sizes = np.array(index.sizes, dtype=np.int64)
    splits = dataset.split(index.names)
    training = index.training_sizes if dataset.keeps_official_split else None
    of_test = _by_split(training, splits)["test"] if training else ()
    return ImageSet(
        images,
        sizes.cumsum() - sizes,
        sizes,
        {split: np.array(numbers, dtype=np.int64) for split, numbers in splits.items()},
        np.array(training, dtype=np.int64) if training else None,
        Samples(_by_split(index.digests, splits), True, of_test) if index.digests else None,
    )


def _decoded_path(dataset: Images, catalog: Catalog) -> Path:
    shape = "x".join(map(str, dataset.input_spec.shape))
    fit = "-squashed" if dataset.fit == "squash" else ""
    name = f"{dataset.kind}-{catalog.parted_fingerprint}-{shape}{fit}-v{_DECODING_REVISION}.npy"
    return cache_folder() / "decoded" / name


def _find(dataset: Images, places: DataPaths, *, download: bool) -> DataFiles | None:
    if download:
        check_data_folder(places)
    return dataset.find(places, download=download)
