"""An own data set as a job sees it: the cached arrays, without the code that made them."""

from __future__ import annotations

import functools
from pathlib import Path

from oml_runner.core.lazy import torch
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.base import Dataset
from oml_runner.datasets.problem import Problem
from oml_runner.io.dataset_info import DataPaths
from oml_runner.layers.base import TensorSpec


class CachedArrays(Dataset):
    file: Path

    @property
    def input_spec(self) -> TensorSpec:
        return _describe(self.file)[0]

    @property
    def has_classes(self) -> bool:
        return _describe(self.file)[1]

    def survey(self, places: DataPaths, *, download: bool) -> None:
        """Only planning surveys data, and it does so with the user's function."""

    def build(self, decoded: Path | None, seed: int, device: torch.device) -> Problem:
        from oml_runner.io import array_cache

        return ArrayProblem.of_arrays(array_cache.read(self.file), device)


@functools.cache
def _describe(file: Path) -> tuple[TensorSpec, bool]:
    """The file is named after its content, so it has to be read only once for this."""
    from oml_runner.io import array_cache

    arrays = array_cache.read(file)
    inputs = TensorSpec(arrays.inputs.shape[1:], integer=arrays.inputs.dtype.kind == "i")
    return inputs, arrays.targets is None
