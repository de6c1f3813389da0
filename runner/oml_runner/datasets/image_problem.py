"""Class-incremental image classification."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from oml_runner import nn
from oml_runner.core.lazy import torch
from oml_runner.datasets.finite_problem import FiniteProblem
from oml_runner.datasets.images import SYMMETRIES, Images, Jitter
from oml_runner.datasets.problem import Cache, Encode
from oml_runner.io.dataset_info import ImageSet
from oml_runner.layers.base import TensorSpec

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = 20
"""Images that a fixed layer encodes together on a CPU."""


class ImageProblem(FiniteProblem):
    symmetries = SYMMETRIES

    def __init__(self, dataset: Images, data: ImageSet, device: torch.device) -> None:
        most = None if dataset.images_per_class == "all" else dataset.images_per_class
        super().__init__(
            data.sizes,
            data.splits,
            device,
            training_symmetries=dataset.symmetries,
            most_per_class=most,
            training_sizes=data.training_sizes,
            samples=data.samples,
        )
        self.dataset = dataset
        self.input_spec = TensorSpec(tuple(data.images.shape[1:]))
        self._images = torch.from_numpy(data.images).to(device)
        self._symmetry_table = nn.transforms.symmetry_table(data.images.shape[-1]).to(device)
        self._jittered = dataset.jitter != Jitter()
        self._mean, self._std = (
            torch.tensor(values, device=device)[:, None, None] if values else None
            for values in (dataset.mean, dataset.std)
        )
        self._encoding: tuple[Encode, Cache] | None = None
        self._encoded: dict[int, Tensor] = {}
        """By symmetry, a row for each image. Many small tensors would fragment the memory."""
        self._recalled_blocks: set[tuple[int, int]] = set()

    def encode_once(self, layer: Encode, recall: Cache) -> None:
        self._encoding = layer, recall

    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        if self._encoding:
            return self._recalled(rows, variants, *self._encoding)
        return self._normalised(self._scaled(rows, variants))

    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        variants, positions = keys.unbind(1)
        rows = self._rows(variants, positions)
        if augmentation and self.dataset.augments:
            return self._augmented(rows, variants, augmentation)
        return self._normalised(self._scaled(rows, variants))

    def _augmented(
        self, rows: Tensor, variants: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        dataset = self.dataset
        if not dataset.augments:
            return self._inputs(rows, variants)
        images = self._scaled(rows, variants)
        if self._jittered:
            images = nn.transforms.jitter(images, generator, **dict(dataset.jitter))
        if dataset.crop_padding:
            images = nn.transforms.crop(images, dataset.crop_padding, generator)
        if dataset.flip:
            images = nn.transforms.flip(images, generator)
        return self._normalised(images)

    def _scaled(self, rows: Tensor, variants: Tensor | None) -> Tensor:
        pixels = self._images.index_select(0, rows)
        if variants is not None:
            pixels = nn.transforms.apply_symmetries(
                pixels, variants % SYMMETRIES, self._symmetry_table
            )
        return (255 - pixels if self.dataset.invert else pixels) * (self.dataset.pixel_scale / 255)

    def _normalised(self, images: Tensor) -> Tensor:
        images = images if self._mean is None else images - self._mean
        return images if self._std is None else images / self._std

    def _recalled(
        self, rows: Tensor, variants: Tensor | None, layer: Encode, recall: Cache
    ) -> Tensor:
        """Images are encoded in fixed blocks, so their features don't depend on who asked first."""
        size = _BLOCK * nn.devices.batch_scale(self.device)
        # A GPU rounds in other ways, so it shares no block with a CPU.
        suffix = f"-of-{size}" if nn.devices.capacity(self.device) else ""

        @torch.no_grad()
        def encode(block: int, symmetry: int) -> Tensor:
            first = block * size
            own = torch.arange(first, min(first + size, len(self._images)), device=self.device)
            return layer(self._normalised(self._scaled(own, torch.full_like(own, symmetry))))

        symmetries = torch.zeros_like(rows) if variants is None else variants % SYMMETRIES
        blocks = zip((rows // size).tolist(), symmetries.tolist(), strict=True)
        for block, symmetry in sorted(set(blocks) - self._recalled_blocks):
            found = recall(
                f"{block}-{symmetry}{suffix}", functools.partial(encode, block, symmetry)
            )
            if symmetry not in self._encoded:
                shape = (len(self._images), *found.shape[1:])
                self._encoded[symmetry] = found.new_empty(shape, device=self.device)
            self._encoded[symmetry][block * size : (block + 1) * size] = found
            self._recalled_blocks.add((block, symmetry))
        features = next(iter(self._encoded.values())).index_select(0, rows)
        for symmetry, table in list(self._encoded.items())[1:]:
            features[symmetries == symmetry] = table[rows[symmetries == symmetry]]
        return features
