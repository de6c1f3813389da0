"""What a reported stream measures beside its score. None of it reaches the choice of anything."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oml_runner.metrics.base import METRIC_PREFIX, Metric
from oml_runner.nn.criteria import Criterion

Measured = dict[str, dict[int, list[float]]]
"""Each variable's values for the streams of a batch, by the count or the samples learned."""

ANYTIME = "anytime_score"


class Predictions:
    """The outputs of all copies on the test samples, which a metric needs in one piece."""

    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        self._parts: list[tuple[Tensor, Tensor]] = []

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        if targets.is_floating_point():
            # With equal shapes, a difference of the two can't broadcast by mistake.
            outputs = outputs.reshape(targets.shape)
        else:
            outputs = outputs.where(self._criterion.relevant(outputs, targets), -math.inf)
        self._parts.append((outputs.cpu(), targets.cpu()))

    def measured(self, metrics: Sequence[Metric], diverged: Tensor) -> dict[str, list[float]]:
        """Return each metric's value for each copy. One that has diverged has none."""
        found = defaultdict(list)
        for copy, has_diverged in enumerate(diverged.tolist()):
            own = [torch.cat([p[copy] for p in side]) for side in zip(*self._parts, strict=True)]
            for metric in metrics:
                value = math.nan if has_diverged else metric.measure(*own)
                found[METRIC_PREFIX + metric.name].append(value)
        return found


class Measurements:
    """It gathers those of an evaluation's batches, stream by stream."""

    def __init__(self, counts: list[int], streams: int) -> None:
        self._counts, self._streams = counts, streams
        self.values: dict[str, dict[int, dict[int, float]]] = {}
        """By variable, then by stream, and then by the count or the samples learned."""

    def record(self, measured: Measured, streams: list[int], counts: list[int]) -> None:
        """Take in a batch's measurements. Only at these `counts` is it the one that is reported."""
        for name, by_place in measured.items():
            for place, values in by_place.items():
                if place in counts or not name.startswith(METRIC_PREFIX):
                    for stream, value in zip(streams, values, strict=True):
                        self.values.setdefault(name, {}).setdefault(stream, {})[place] = value

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {}
        for name, by_stream in self.values.items():
            rows = [by_stream.get(stream, {}) for stream in range(self._streams)]
            if name.startswith(METRIC_PREFIX):
                arrays[name] = np.array([[row[count] for row in rows] for count in self._counts])
            elif name == ANYTIME:
                arrays[name] = _padded([list(row.values()) for row in rows])
                arrays["anytime_samples"] = _padded([list(row) for row in rows])
            else:
                arrays[name] = np.array([row.get(self._counts[-1], math.nan) for row in rows])
        return arrays


def _padded(rows: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    """Return [stream, moment]. Streams of unequal classes differ in length."""
    longest = max(map(len, rows))
    return np.array([[*row, *[math.nan] * (longest - len(row))] for row in rows], np.float64)
