"""What every metric has: a name, and one number for a stream's predictions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from oml_runner.core.kind import Facts, Kind
from oml_runner.core.lazy import Tensor
from oml_runner.core.mistakes import Mistake

SCORES = ("test_accuracy", "train_accuracy", "test_mse")
"""These are measured unasked."""
METRIC_PREFIX = "metric_"
"""A run file has each metric under its name after this."""


class Metric(Kind):
    """It sees only the reported streams, so it can't choose anything."""

    needs_classes: ClassVar[bool] = True

    kind: str

    @property
    def name(self) -> str:
        """What tables and figures call it."""
        return self.definition.name if self.definition else self.kind

    @abstractmethod
    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        """Measure the logits [sample, output] against the labels [sample].

        In regression, both have the shape of the targets.
        """

    def check(self, run: Facts) -> Iterator[Mistake]:
        if self.needs_classes and not run.has_classes:
            why = f"{self.title} needs classes, and regression has none"
            yield Mistake.at("evaluation.metrics", why)
