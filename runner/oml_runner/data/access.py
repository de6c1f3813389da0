"""Survey images when planning, decode them before any job starts, and load them in a job."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from oml_runner.console.messages import say_once
from oml_runner.data.catalog import Catalog, DataFiles, catalog_of
from oml_runner.data.folders import cache_folder, check_data_folder, unreadable_cache
from oml_runner.data.model import ImageSet, Places, Survey
from oml_runner.data.repeats import describe_repeats

if TYPE_CHECKING:
    from oml_runner.kinds.datasets.images import Images

# Raise this when the same files come to give other pixels.
_DECODING_REVISION = 2


def survey(dataset: Images, places: Places, *, download: bool) -> Survey | None:
    """Find and fingerprint the data. None means that it is absent and `download` is False."""
    data_files = _find(dataset, places, download=download)
    if data_files is None:
        return None
    catalog = catalog_of(data_files)
    if (published := data_files.published) and (images := sum(catalog.sizes)) != published.images:
        found = f"it has {images:,} images instead of {published.images:,}"
        say_once(
            f"Note: {data_files.paths[0].parent} isn't the complete {published.name}: {found}."
        )
    splits = dataset.split(catalog.names)
    training = catalog.training_sizes if dataset.keeps_official_split else None
    return Survey(
        catalog.parted_fingerprint if training else catalog.fingerprint,
        {split: [catalog.sizes[n] for n in numbers] for split, numbers in splits.items()},
        _decoded_path(dataset, catalog),
        {split: [catalog.names[n] for n in numbers] for split, numbers in splits.items()},
        describe_repeats(catalog.repeats, splits),
        {split: [training[n] for n in numbers] for split, numbers in splits.items() if training},
    )


def decode(dataset: Images, places: Places) -> None:
    """Make sure that the file which `survey` names holds the decoded images."""
    # NumPy and Pillow are imported late, so that planning stays fast.
    from oml_runner.data.decoded import ensure_decoded, read_decoded

    data_files = _find(dataset, places, download=True)
    assert data_files is not None
    path = _decoded_path(dataset, catalog_of(data_files))
    ensure_decoded(path, data_files, dataset)
    for note in read_decoded(path)[1].notes:
        say_once(f"Note: {note}")


def load(dataset: Images, decoded: Path) -> ImageSet:
    """Map the decoded images into memory. This needs neither their source nor the network."""
    import numpy as np

    from oml_runner.data.decoded import read_decoded

    try:
        images, index = read_decoded(decoded)
    except OSError as error:
        raise unreadable_cache(decoded, "decoded images", error) from error
    sizes = np.array(index.sizes, dtype=np.int64)
    splits = {
        split: np.array(numbers, dtype=np.int64)
        for split, numbers in dataset.split(index.names).items()
    }
    official = index.training_sizes and dataset.keeps_official_split
    training = np.array(index.training_sizes, dtype=np.int64) if official else None
    return ImageSet(images, sizes.cumsum() - sizes, sizes, splits, training)


def _decoded_path(dataset: Images, catalog: Catalog) -> Path:
    shape = "x".join(map(str, dataset.input_spec.shape))
    fit = "-squashed" if dataset.fit == "squash" else ""
    name = f"{dataset.kind}-{catalog.parted_fingerprint}-{shape}{fit}-v{_DECODING_REVISION}.npy"
    return cache_folder() / "decoded" / name


def _find(dataset: Images, places: Places, *, download: bool) -> DataFiles | None:
    if download:
        check_data_folder(places)
    return dataset.find(places, download=download)
