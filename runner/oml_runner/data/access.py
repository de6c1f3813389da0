"""Survey a data set when planning, decode it before any job starts, and load it in a job."""

from collections.abc import Sequence
from pathlib import Path

from oml_runner.console.messages import say_once
from oml_runner.data import image_folder, mini_imagenet, omniglot
from oml_runner.data.catalog import DataFiles, catalog_of
from oml_runner.data.folders import cache_folder, check_data_folder
from oml_runner.data.model import ImageSet, Places, Survey
from oml_runner.errors import OmlError
from oml_runner.spec.datasets import ImageDataset, ImageFolder, MiniImageNet, Omniglot

# Raise this when the same files come to give other pixels.
_DECODING_REVISION = 1


def survey(dataset: ImageDataset, places: Places, *, download: bool) -> Survey | None:
    """Find and fingerprint the data. None means that it is absent and `download` is False."""
    source = _find(dataset, places, download=download)
    if source is None:
        return None
    catalog = catalog_of(source)
    if (published := source.published) and (images := sum(catalog.sizes)) != published.images:
        found = f"it has {images:,} images instead of {published.images:,}"
        say_once(f"Note: {source.paths[0].parent} isn't the complete {published.name}: {found}.")
    class_sizes = {
        split: [catalog.sizes[number] for number in numbers]
        for split, numbers in _split(dataset, catalog.names).items()
    }
    return Survey(catalog.fingerprint, class_sizes, _decoded_path(dataset, catalog.fingerprint))


def decode(dataset: ImageDataset, places: Places) -> None:
    """Make sure that the file which `survey` names holds the decoded images."""
    # NumPy and Pillow are imported late, so that planning stays fast.
    from oml_runner.data.decoded import ensure_decoded

    source = _find(dataset, places, download=True)
    assert source is not None
    ensure_decoded(_decoded_path(dataset, catalog_of(source).fingerprint), source, dataset)


def load(dataset: ImageDataset, decoded: Path) -> ImageSet:
    """Map the decoded images into memory. This needs neither their source nor the network."""
    import numpy as np

    from oml_runner.data.decoded import read_decoded

    try:
        images, index = read_decoded(decoded)
    except OSError as error:
        raise OmlError(
            f"{decoded}: the decoded images can't be read on this host: {error.strerror}. "
            "Set OML_CACHE to a folder that all hosts share, and run the study again."
        ) from error
    sizes = np.array(index.sizes, dtype=np.int64)
    splits = {
        split: np.array(numbers, dtype=np.int64)
        for split, numbers in _split(dataset, index.names).items()
    }
    return ImageSet(images, starts=sizes.cumsum() - sizes, sizes=sizes, splits=splits)


def _decoded_path(dataset: ImageDataset, fingerprint: str) -> Path:
    shape = "x".join(map(str, dataset.input_shape))
    name = f"{dataset.kind}-{fingerprint}-{shape}-v{_DECODING_REVISION}.npy"
    return cache_folder() / "decoded" / name


def _find(dataset: ImageDataset, places: Places, *, download: bool) -> DataFiles | None:
    if download:
        check_data_folder(places)
    match dataset:
        case Omniglot():
            return omniglot.find(places, download=download)
        case ImageFolder():
            return image_folder.find(dataset, places)
        case MiniImageNet():
            return mini_imagenet.find(places, required=download)


def _split(dataset: ImageDataset, names: Sequence[str]) -> dict[str, list[int]]:
    """The class numbers of each split. They follow from the names, so all splits share a cache."""
    match dataset:
        case Omniglot():
            return omniglot.split(dataset, names)
        case ImageFolder():
            return image_folder.split(dataset, names)
        case MiniImageNet():
            return mini_imagenet.split(names)
