"""Class-incremental image classification."""

import torch
from torch import Tensor

from oml_runner.data import ImageSet
from oml_runner.kinds.datasets.images import SYMMETRIES, Images, Jitter
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.learning.problems import transforms
from oml_runner.learning.problems.finite import FiniteProblem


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
        )
        self.dataset = dataset
        self.input_spec = TensorSpec(tuple(data.images.shape[1:]))
        self._images = torch.from_numpy(data.images).to(device)
        self._symmetry_table = transforms.symmetry_table(data.images.shape[-1]).to(device)
        self._jittered = dataset.jitter != Jitter()

    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        pixels = self._images.index_select(0, rows)
        if variants is not None:
            pixels = transforms.apply_symmetries(
                pixels, variants % SYMMETRIES, self._symmetry_table
            )
        return (255 - pixels if self.dataset.invert else pixels) * (self.dataset.pixel_scale / 255)

    def _augmented(self, inputs: Tensor, generator: torch.Generator) -> Tensor:
        if not self._jittered:
            return inputs
        return transforms.jitter(inputs, self.dataset.jitter, generator)
