"""The three scenarios of van de Ven & Tolias (2019), in which each task brings new classes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, np
from oml_runner.core.mistakes import Mistake
from oml_runner.core.seeds import numpy_generator
from oml_runner.datasets.problem import Numbers
from oml_runner.scenarios.base import Phase, Scenario, StreamData, Task


class Incremental(Scenario):
    counts_tasks: ClassVar = False
    fewest_classes_per_task: ClassVar[int] = 2

    blur: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each task's training samples that arrive during the other tasks."""

    def split(self, data: StreamData, rng: np.random.Generator) -> Iterator[Task]:
        first_classes = np.arange(data.classes_per_task, data.classes, data.classes_per_task)
        train, test = (
            np.split(np.arange(len(labels)), labels.searchsorted(first_classes))
            for labels in (data.train_labels, data.test_labels)
        )
        if self.blur and len(train) > 1:
            train = _blurred(train, self.blur, rng)
        for learned, tested in zip(train, test, strict=True):
            yield Task(learned, tested, shuffle=True)

    def tells_task_in(self, phase: Phase) -> bool:
        return self.tells_task or (phase == "learn" and not self.blur)


def _blurred(tasks: list[Numbers], share: float, rng: np.random.Generator) -> list[Numbers]:
    """Deal a random share of each task's samples out evenly among the other tasks."""
    # Every stream deals in this order, so that streams keep tasks of the same sizes.
    distances = 1 + numpy_generator("blur").permutation(len(tasks) - 1)
    destinations = []
    for number, samples in enumerate(tasks):
        moves = np.resize(distances, len(samples))
        moves[min(round(share * len(samples)), len(samples) - 1) :] = 0
        destinations.append((number + rng.permutation(moves)) % len(tasks))
    order = rng.permutation(sum(map(len, tasks)))
    arrivals = np.concatenate(destinations)[order]
    return np.split(order[arrivals.argsort(kind="stable")], np.bincount(arrivals).cumsum()[:-1])


class ClassIncremental(Incremental):
    """Tasks of new classes or functions. A prediction chooses among all outputs."""

    fewest_classes_per_task: ClassVar = 1

    kind: Literal["class_incremental"]

    def check(self, run: Facts) -> Iterable[Mistake]:
        return ()


class TaskIncremental(Incremental):
    """Tasks of new classes. Predictions and losses involve only those of a sample's own task."""

    tells_task: ClassVar = True

    kind: Literal["task_incremental"]

    def criterion(self, usual: nn.Criterion, classes_per_task: int) -> nn.Criterion:
        return nn.WithinTask(classes_per_task)

    def own_tasks(self, stages: Tensor, labels: Tensor, classes_per_task: int) -> Tensor:
        return labels // classes_per_task


class DomainIncremental(Incremental):
    """Tasks of new classes. A label is a class's position within its task."""

    kind: Literal["domain_incremental"]

    def split(self, data: StreamData, rng: np.random.Generator) -> Iterator[Task]:
        for task in super().split(data, rng):
            yield task._replace(map_labels=lambda labels: labels % data.classes_per_task)

    def outputs(self, classes: int, classes_per_task: int) -> int:
        return classes_per_task
