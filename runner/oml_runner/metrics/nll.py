"""The negative log-likelihood."""

from __future__ import annotations

from typing import Literal

from oml_runner.core.lazy import F, Tensor
from oml_runner.metrics.base import Metric


class Nll(Metric):
    """Negative log-likelihood: the mean cross-entropy of the labels, in nats."""

    kind: Literal["nll"]

    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        return float(F.cross_entropy(outputs.double(), targets))
