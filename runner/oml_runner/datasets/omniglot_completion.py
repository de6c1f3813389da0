"""The image completion of Lee et al. (2023), on Omniglot."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from oml_runner.core.kind import Facts
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.omniglot_regression import OmniglotRegression, centred
from oml_runner.layers.base import TensorSpec


class OmniglotCompletion(OmniglotRegression):
    """Image completion: regress the lower half of a character's image from its upper half."""

    kind: Literal["omniglot_completion"]

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec((1, self.target_size // self.image_size, self.image_size))

    @property
    def target_size(self) -> int:
        return max(1, self.image_size // 2) * self.image_size

    def check(self, run: Facts) -> Iterator[Mistake]:
        if self.image_size % 2:
            yield Mistake.at("dataset.image_size", "must be even, so that an image has two halves")

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> ArrayProblem:
        images, samples = self.load(decoded)
        upper, lower = map(centred, torch.from_numpy(images.inputs).chunk(2, dim=2))
        halves = images._replace(inputs=upper.numpy(), targets=lower.flatten(1).numpy())
        return ArrayProblem(halves, device, samples=samples, shares_outputs=True)
