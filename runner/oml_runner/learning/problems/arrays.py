"""Classes or functions that a user gives as arrays."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from oml_runner.data.arrays import ArraySet
from oml_runner.data.copies import Samples
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.learning.problems.finite import FiniteProblem, Numbers


class ArrayProblem(FiniteProblem):
    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor | None,
        sizes: Numbers,
        splits: Mapping[str, Numbers],
        *,
        training_sizes: Numbers | None = None,
        samples: Samples | None = None,
    ) -> None:
        super().__init__(
            sizes,
            splits,
            inputs.device,
            targets=targets,
            training_sizes=training_sizes,
            samples=samples,
        )
        self.input_spec = TensorSpec(tuple(inputs.shape[1:]), not inputs.is_floating_point())
        self._values = inputs

    @classmethod
    def of_arrays(cls, arrays: ArraySet, device: torch.device) -> Self:
        targets = None if arrays.targets is None else torch.from_numpy(arrays.targets)
        inputs = torch.from_numpy(arrays.inputs).to(device)
        return cls(inputs, targets, arrays.sizes, arrays.splits, samples=arrays.samples())

    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        return self._values.index_select(0, rows)
