"""An own data set as a job sees it: the cached arrays, without the code that made them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from oml_runner.data import Places
from oml_runner.kinds.datasets.base import FiniteDataset
from oml_runner.kinds.layers.base import TensorSpec

if TYPE_CHECKING:
    import torch

    from oml_runner.learning.problems.interface import Problem


class CachedArrays(FiniteDataset):
    file: Path

    @property
    def input_spec(self) -> TensorSpec:
        return _describe(self.file)[0]

    @property
    def has_classes(self) -> bool:
        return _describe(self.file)[1]

    def survey(self, places: Places, *, download: bool) -> None:
        """Only planning surveys data, and it does so with the user's function."""

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.data import array_cache
        from oml_runner.learning.problems.arrays import ArrayProblem

        return ArrayProblem.of_arrays(array_cache.read(self.file), device)


@functools.cache
def _describe(file: Path) -> tuple[TensorSpec, bool]:
    """The file is named after its content, so it has to be read only once for this."""
    from oml_runner.data import array_cache

    arrays = array_cache.read(file)
    inputs = TensorSpec(arrays.inputs.shape[1:], integer=arrays.inputs.dtype.kind == "i")
    return inputs, arrays.targets is None
