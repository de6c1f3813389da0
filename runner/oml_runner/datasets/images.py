"""What all data sets of images share: their keys, their decoding, and their problem."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.errors import InputError
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import NDArray, Tensor, np, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import (
    Added,
    Count,
    NonNegative,
    Positive,
    Settings,
    Symmetries,
    Tunable,
)
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.datasets.problem import Cache, Encode
from oml_runner.io.arrays import ArraySet
from oml_runner.io.cache import cache_folder
from oml_runner.io.catalog import Catalog, DataFiles, catalog_of
from oml_runner.io.dataset_info import ABSENT, SPLITS, DataPaths, DatasetInfo, by_split
from oml_runner.io.decoded import ensure_decoded, read_decoded
from oml_runner.io.files import read_all
from oml_runner.io.pixels import to_pixels
from oml_runner.io.published import Published
from oml_runner.io.repeated_samples import Samples
from oml_runner.layers.base import TensorSpec

# Raise this when the same files come to give other pixels, or the decoded file's layout changes.
_DECODING_REVISION = 3
_BLOCK = 20
"""The number of images that a fixed layer encodes together on a CPU."""
SYMMETRIES = 8
"""The number of a square's quarter turns and their mirror images."""

ImageSize = Annotated[int, Field(ge=1, le=1024)]


class Jitter(Settings):
    """A random affine map of each training image. Each part is uniform within its limit."""

    degrees: NonNegative = 0.0
    """Largest rotation."""
    shift: NonNegative = 0.0
    """Largest shift along each axis, as a fraction of the image's side."""
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Largest relative stretch along each axis."""
    shear: NonNegative = 0.0
    """Largest shear factor."""


class Images(Dataset):
    has_classes: ClassVar = True
    samples_noun: ClassVar = "images"
    validation_symmetries: ClassVar = SYMMETRIES
    published: ClassVar[Published | None] = None
    """None for a user's own images, whose kind has its own `find`."""
    info_if_absent: ClassVar[DatasetInfo] = DatasetInfo(ABSENT)
    is_grey: ClassVar[bool] = False
    dark_ink: ClassVar[bool] = False
    """Whether the files have dark strokes on white, which are decoded as the high values."""

    image_size: ImageSize = 84
    """Side in pixels that images are resized to."""
    pixel_scale: Annotated[Positive, Tunable] = 1.0
    """The value of a full pixel. The report leaves it at 255."""
    invert: Annotated[bool, Tunable] = False
    """Swap light and dark. Omniglot's ink is the high value unless this is set."""
    images_per_class: Count | Literal["all"] = "all"
    """How many of each training class's images pretraining may use."""
    symmetries: Annotated[Symmetries, Tunable] = 1
    """Training classes per real class: 4 adds the quarter turns, 8 also their mirror images."""
    jitter: Annotated[Jitter, Tunable] = Jitter()
    """Augmentation in pretraining, and in streams under `evaluation.augment`."""
    fit: Annotated[Literal["crop", "squash"], Added("crop"), Tunable] = "crop"
    """Make an image square by taking its centre, or by squashing all of it."""
    flip: Annotated[bool, Added(False), Tunable] = False
    """Mirror each training image from left to right, half of the time."""
    crop_padding: Annotated[int, Field(ge=0, le=1024), Added(0), Tunable] = 0
    """Pad training images with so many zeros on each side, and crop them at a random place."""
    mean: Annotated[list[float], Added([]), Tunable] = Field(default=[])
    """Subtracted from each channel of every image, after all of the above."""
    std: Annotated[list[Positive], Added([]), Tunable] = Field(default=[])
    """Then each channel is divided by this."""

    def find(self, paths: DataPaths, *, download: bool) -> DataFiles | None:
        """Return the files, or None if they are absent and `download` is False."""
        assert self.published
        return self.published.find(paths.data_folder, download=download)

    def split(self, names: Sequence[str]) -> Sequence[str | None]:
        """Return the split of each class, or None to leave it out."""
        return ["test"] * len(names)

    @property
    def channels(self) -> int:
        return 1 if self.is_grey else 3

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec((self.channels, self.image_size, self.image_size))

    @property
    def keeps_official_split(self) -> bool:
        """Whether streams heed the files' own split into training and test images, if any."""
        return True

    @property
    def augments(self) -> bool:
        return bool(self.jitter != Jitter() or self.crop_padding or self.flip)

    @property
    def input_settings(self) -> dict[str, object]:
        return self.model_dump(include={"pixel_scale", "invert", "mean", "std"})

    def check(self, run: Facts) -> Iterator[Mistake]:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (0, self.channels):
                message = f"needs a value for each of {self.channels} channels"
                yield Mistake(("dataset", name), message)

    def training_pool(self, sizes: list[int]) -> TrainingPool:
        limit = [] if self.images_per_class == "all" else [self.images_per_class]
        return TrainingPool(len(sizes), self.symmetries, min(sizes + limit))

    def describe(self, paths: DataPaths, *, download: bool) -> DatasetInfo:
        # A mistyped folder would otherwise pass for one without the data.
        if download and paths.data and not (folder := paths.data_folder).is_dir():
            why = "isn't a folder" if folder.exists() else "doesn't exist"
            raise InputError(f"--data {folder}: {why}. Name the data set's folder, or its parent.")
        if not (files := self.find(paths, download=download)):
            return self.info_if_absent
        catalog = catalog_of(files)
        if self.published:
            self.published.check(catalog, files.paths[0].parent)
        return self._info_of(catalog)

    def decode(self, paths: DataPaths) -> None:
        files = self.find(paths, download=True)
        assert files is not None

        def images() -> Iterator[NDArray[np.uint8]]:
            for file, content in read_all(files.listing().classes):
                yield self.pixels_of(file, content)

        catalog = catalog_of(files)
        ensure_decoded(self._decoded_path(catalog), catalog, self.input_spec.shape, images())

    def pixels_of(self, file: object, content: bytes) -> NDArray[np.uint8]:
        """Return an image as it is cached. `file` names it in errors."""
        squash = self.fit == "squash"
        pixels = to_pixels(file, content, self.channels, self.image_size, squash=squash)
        return 255 - pixels if self.dark_ink else pixels

    def scaled(self, pixels: Tensor) -> Tensor:
        values = (255 - pixels if self.invert else pixels).to(torch.get_default_dtype(), copy=True)
        return values.mul_(self.pixel_scale / 255)

    def load(self, decoded: Path) -> tuple[ArraySet, Samples | None]:
        """Map the decoded images into memory. This needs neither their source nor the network."""
        images, catalog = read_decoded(decoded)
        info = self._info_of(catalog)
        splits = {split: np.array(own, np.int64) for split, own in self._splits(catalog).items()}
        training_sizes = np.array(catalog.training_sizes) if info.training_sizes else None
        return ArraySet(images, np.array(catalog.sizes), splits, training_sizes), info.samples

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> ImageProblem:
        assert decoded is not None
        arrays, samples = self.load(decoded)
        return ImageProblem(self, arrays, device, samples)

    def _splits(self, catalog: Catalog) -> dict[str, list[int]]:
        named = list(enumerate(self.split(catalog.names)))
        return {split: [number for number, own in named if own == split] for split in SPLITS}

    def _info_of(self, catalog: Catalog) -> DatasetInfo:
        splits, is_parted = self._splits(catalog), self.keeps_official_split
        training = by_split(catalog.training_sizes or [], splits) if is_parted else {}
        digests = by_split(catalog.digests, splits)
        return DatasetInfo(
            catalog.parted_fingerprint if is_parted else catalog.fingerprint,
            by_split(catalog.sizes, splits),
            self._decoded_path(catalog),
            by_split(catalog.names, splits),
            training,
            Samples(digests, True, training.get("test", ()), catalog.equal_files),
        )

    def _decoded_path(self, catalog: Catalog) -> Path:
        shape = "x".join(map(str, self.input_spec.shape))
        fit = "-squashed" if self.fit == "squash" else ""
        name = f"{self.kind}-{catalog.parted_fingerprint}-{shape}{fit}-v{_DECODING_REVISION}.npy"
        return cache_folder() / "decoded" / name


class ImageProblem(ArrayProblem):
    symmetries = SYMMETRIES

    def __init__(
        self, dataset: Images, data: ArraySet, device: torch.device, samples: Samples | None = None
    ) -> None:
        most = None if dataset.images_per_class == "all" else dataset.images_per_class
        training = {"training_symmetries": dataset.symmetries, "most_per_class": most}
        super().__init__(data, device, samples=samples, **training)
        self.dataset = dataset
        self.input_spec = TensorSpec(data.inputs.shape[1:])
        self._symmetry_table = nn.transforms.symmetry_table(data.inputs.shape[-1]).to(device)
        self._mean, self._std = (
            torch.tensor(values, device=device)[:, None, None] if values else None
            for values in (dataset.mean, dataset.std)
        )
        self._encoding: tuple[Encode, Cache] | None = None
        self._encoded: dict[int, Tensor] = {}
        """By symmetry, a row for each image. Many small tensors would fragment the memory."""
        self._encoded_blocks: set[tuple[int, int]] = set()

    def encode_once(self, layer: Encode, cache: Cache) -> None:
        self._encoding = layer, cache

    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        """Return the images, or the fixed layer's cached outputs in their place."""
        if not self._encoding:
            return self._images(rows, variants)
        layer, cache = self._encoding
        # Images are encoded in fixed blocks, so their features don't depend on who asked first.
        size = _BLOCK * nn.devices.batch_scale(self.device)
        # A GPU rounds in other ways, so it shares no block with a CPU.
        suffix = f"-of-{size}" if nn.devices.capacity(self.device) else ""

        @torch.no_grad()
        def encode(block: int, symmetry: int) -> Tensor:
            first = block * size
            own = torch.arange(first, min(first + size, len(self._values)), device=self.device)
            return layer(self._images(own, torch.full_like(own, symmetry)))

        symmetries = torch.zeros_like(rows) if variants is None else variants % SYMMETRIES
        blocks = zip((rows // size).tolist(), symmetries.tolist(), strict=True)
        for block, symmetry in sorted(set(blocks) - self._encoded_blocks):
            found = cache(f"{block}-{symmetry}{suffix}", functools.partial(encode, block, symmetry))
            if symmetry not in self._encoded:
                shape = (len(self._values), *found.shape[1:])
                self._encoded[symmetry] = found.new_empty(shape, device=self.device)
            self._encoded[symmetry][block * size : (block + 1) * size] = found
            self._encoded_blocks.add((block, symmetry))
        features = next(iter(self._encoded.values())).index_select(0, rows)
        for symmetry, table in list(self._encoded.items())[1:]:
            features[symmetries == symmetry] = table[rows[symmetries == symmetry]]
        return features

    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        variants, positions = keys.unbind(1)
        # Most streams turn no image. A GPU would have to be waited for to tell.
        may_turn = not variants.is_cpu or (variants % SYMMETRIES).any()
        rows = self._rows(variants, positions)
        return self._images(rows, variants if may_turn else None, augmentation)

    def _augmented(
        self, rows: Tensor, variants: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        augments = self.dataset.augments
        return self._images(rows, variants, generator) if augments else self._inputs(rows, variants)

    def _images(
        self, rows: Tensor, variants: Tensor | None, augmentation: torch.Generator | None = None
    ) -> Tensor:
        """Return the images turned, scaled, augmented if there is a generator, and normalised."""
        dataset, pixels = self.dataset, self._values.index_select(0, rows)
        if variants is not None:
            symmetries = variants % SYMMETRIES
            pixels = nn.transforms.apply_symmetries(pixels, symmetries, self._symmetry_table)
        images = dataset.scaled(pixels)
        if augmentation and dataset.jitter != Jitter():
            images = nn.transforms.jitter(images, augmentation, **dict(dataset.jitter))
        if augmentation and dataset.crop_padding:
            images = nn.transforms.crop(images, dataset.crop_padding, augmentation)
        if augmentation and dataset.flip:
            images = nn.transforms.flip(images, augmentation)
        images = images if self._mean is None else images - self._mean
        return images if self._std is None else images / self._std
