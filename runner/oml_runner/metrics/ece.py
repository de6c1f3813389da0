"""The expected calibration error: Naeini et al. (2015), in the form of Guo et al. (2017)."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from oml_runner.core.lazy import Tensor
from oml_runner.metrics.base import Metric


class Ece(Metric):
    """Calibration error: the mean gap between confidence and accuracy, in bins of confidence."""

    kind: Literal["ece"]
    bins: Annotated[int, Field(ge=1, le=10_000)] = 15
    """Bins of equal width. Each counts by its share of the samples."""

    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        confidence, predicted = outputs.double().softmax(1).max(1)
        excess = confidence - (predicted == targets).double()
        own_bin = (confidence * self.bins).ceil().long() - 1
        return float(own_bin.bincount(excess).abs().sum()) / len(targets)
