"""Classes or functions that a user gives as arrays."""

from __future__ import annotations

from collections.abc import Mapping

from oml_runner.core.lazy import Tensor
from oml_runner.datasets.finite_problem import FiniteProblem
from oml_runner.datasets.problem import Numbers
from oml_runner.io.repeated_samples import Samples
from oml_runner.layers.base import TensorSpec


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

    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        return self._values.index_select(0, rows)
