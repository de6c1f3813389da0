"""The rotation task of Lee et al. (2023), on Omniglot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.omniglot_regression import OmniglotRegression, centred
from oml_runner.datasets.problem import Batch, Drawn, Encode, FreshFeatures, Sampling, Split
from oml_runner.io.arrays import ArraySet
from oml_runner.io.repeated_samples import Samples
from oml_runner.layers.base import TensorSpec

_ANGLES = 2**16
"""An angle is a whole number of so many parts of a turn, so that a stream's key can hold it."""


class OmniglotRotation(OmniglotRegression):
    """Rotation: regress the cosine and the sine of the angle by which a character is turned."""

    kind: Literal["omniglot_rotation"]

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec((1, self.image_size, self.image_size))

    @property
    def target_size(self) -> int:
        return 2

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> RotationProblem:
        return RotationProblem(*self.load(decoded), device)


class RotationProblem(ArrayProblem):
    """Each use of an image draws a new angle. A stream's key is the image's, and then the angle."""

    values_per_key = 3

    def __init__(self, images: ArraySet, samples: Samples | None, device: torch.device) -> None:
        upright = _directions(torch.zeros(len(images.inputs)))
        super().__init__(
            images._replace(targets=upright.numpy()), device, samples=samples, shares_outputs=True
        )
        self.input_spec = TensorSpec(images.inputs.shape[1:])

    def training_inputs(self, count: int) -> Tensor:
        images = super().training_inputs(count)
        return _turned(
            images, torch.arange(len(images), device=self.device) * _ANGLES / len(images)
        )

    def _training_batch(
        self, labels: Tensor, positions: Tensor, generator: torch.Generator
    ) -> Batch:
        images = super()._training_batch(labels, positions, generator).inputs
        angles = torch.randint(_ANGLES, labels.shape, generator=generator, device=self.device)
        return Batch(_turned(images, angles), _directions(angles))

    def draw(
        self, length: int, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Drawn, Drawn]:
        def with_angles(drawn: Drawn) -> Drawn:
            angles = torch.from_numpy(rng.integers(_ANGLES, size=len(drawn.keys)))
            return Drawn(torch.column_stack([drawn.keys, angles]), _directions(angles), drawn.sizes)

        train, test = super().draw(length, sampling, rng)
        return with_angles(train), with_angles(test)

    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        return _turned(super().raw_inputs(keys[:, :2]), keys[:, 2])

    def features(self, encode: Encode, samples: int | None) -> FreshFeatures:
        return FreshFeatures(lambda keys: encode(self.raw_inputs(keys)))

    def streamed_classes(self, length: int, streams: Mapping[Split, int]) -> int:
        return 0

    def class_keys(self) -> list[Tensor]:
        return []


def _directions(angles: Tensor) -> Tensor:
    radians = angles * (2 * math.pi / _ANGLES)
    return torch.stack([radians.cos(), radians.sin()], 1)


def _turned(pixels: Tensor, angles: Tensor) -> Tensor:
    directions = _directions(angles)
    return centred(nn.transforms.rotate_each(pixels.to(directions.dtype), directions))
