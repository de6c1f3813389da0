"""Classes or functions whose samples are all in one array."""

from __future__ import annotations

from typing import Any

from oml_runner.core.lazy import Tensor, torch
from oml_runner.datasets.finite_problem import FiniteProblem
from oml_runner.io.arrays import ArraySet
from oml_runner.layers.base import TensorSpec


class ArrayProblem(FiniteProblem):
    def __init__(self, arrays: ArraySet, device: torch.device, **options: Any) -> None:
        options["training_sizes"] = arrays.training_sizes
        targets = None if arrays.targets is None else torch.from_numpy(arrays.targets)
        super().__init__(arrays.sizes, arrays.splits, device, targets=targets, **options)
        self._values = torch.from_numpy(arrays.inputs).to(device)
        self.input_spec = TensorSpec(arrays.inputs.shape[1:], arrays.inputs.dtype.kind != "f")

    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        return self._values.index_select(0, rows)
