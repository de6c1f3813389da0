"""What a scenario is given, and the tasks that it makes of that."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from types import CellType, FunctionType
from typing import Any, ClassVar, Literal, NamedTuple

from oml_runner import nn
from oml_runner.core.errors import OwnCodeError
from oml_runner.core.kind import Facts, Kind
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.seeds import SeedKey, numpy_generator, seeded_globals
from oml_runner.datasets.problem import Numbers

Phase = Literal["learn", "predict"]


class StreamData(NamedTuple):
    """The samples that a stream has drawn, class after class. Classes are numbered from 0."""

    train_labels: Numbers
    test_labels: Numbers
    input_shape: tuple[int, ...]
    classes_per_task: int

    @property
    def classes(self) -> int:
        return int(self.test_labels[-1]) + 1


class Task(NamedTuple):
    """One stage of a stream."""

    train: Numbers
    """Positions in `train_labels`, in the order of learning."""
    test: Numbers
    """Positions in `test_labels`."""
    map_inputs: Callable[[Tensor], Tensor] | None = None
    """It changes a batch of the task's inputs, and keeps their shape."""
    map_labels: Callable[[Tensor], Tensor] | None = None
    shuffle: bool = False
    """Whether each epoch takes the training samples in a new random order."""


class Scenario(Kind):
    """Each task may hold any of the stream's classes, and `learned` counts tasks."""

    counts_tasks: ClassVar[bool] = True
    """Whether `learned` counts tasks. Otherwise it counts the classes that they bring."""
    tells_task: ClassVar[bool] = False
    """Whether a learner may know a sample's task when it predicts."""

    kind: str

    @abstractmethod
    def split(self, data: StreamData, rng: np.random.Generator) -> Iterable[Task]:
        """Yield the stream's tasks."""

    def outputs(self, classes: int, classes_per_task: int) -> int:
        """Return how many labels the tasks of a stream of so many classes have."""
        return classes

    def criterion(self, usual: nn.Criterion, classes_per_task: int) -> nn.Criterion:
        """Return the loss and the score of the stream's predictions."""
        return usual

    def tells_task_in(self, phase: Phase) -> bool:
        return phase == "learn" or self.tells_task

    def own_tasks(self, stages: Tensor, labels: Tensor, classes_per_task: int) -> Tensor:
        """Return the task that each sample belongs to, given those during which they arrive."""
        return stages

    def task_count(self, data: Callable[[], StreamData]) -> int:
        """Return the number of tasks. Planning finds it by trying the scenario out."""
        return len(self.tasks_of(data(), ("trial",)))

    def check(self, run: Facts) -> Iterable[Mistake]:
        if not run.has_classes:
            why = f"{self.title} needs classes, and regression has none"
            yield Mistake.at("evaluation.scenario", why)

    def tasks_of(self, data: StreamData, name: SeedKey) -> list[Task]:
        """Return the tasks of the stream of this name. Those of a user's scenario are checked."""
        rng = numpy_generator(*name, "scenario")
        if self.definition is None:
            return list(self.split(data, rng))
        tasks: list[Task] = []
        with seeded_globals(*name, "scenario"), calling_own_code(f"{self.title} fails"):
            for task in self.split(data, rng):
                tasks.append(self._checked(task, tasks[-1:], data))
        if not tasks:
            raise OwnCodeError(f"{self.title}: split yields no task")
        return tasks

    def _checked(self, task: object, before: list[Task], data: StreamData) -> Task:
        """Return the task as it is now, whatever `split` goes on to do to its variables."""
        if not isinstance(task, Task):
            found = type(task).__name__
            raise OwnCodeError(f"{self.title}: split should yield oml_runner.Task, not {found}")
        train = _kept(task.train, [t.train for t in before])
        test = _kept(task.test, [t.test for t in before])
        task = Task(train, test, _bound(task.map_inputs), _bound(task.map_labels), task.shuffle)
        outputs = self.outputs(data.classes, data.classes_per_task)
        for part, positions, labels in (
            ("train", task.train, data.train_labels),
            ("test", task.test, data.test_labels),
        ):
            if not _are_numbers_below(positions, len(labels)):
                raise OwnCodeError(
                    f"{self.title}: a task's {part} should list one position or more, as integers "
                    f"from 0 to {len(labels) - 1}. For a mask, use np.flatnonzero"
                )
            given = torch.from_numpy(labels[positions])
            mapped = np.atleast_1d(task.map_labels(given) if task.map_labels else given)
            if not (_are_numbers_below(mapped, outputs) and len(mapped) == len(given)):
                raise OwnCodeError(
                    f"{self.title}: each sample needs an integer label from 0 to {outputs - 1}. "
                    "For other labels, override outputs"
                )
        return task


def _kept(positions: Numbers, earlier: list[Numbers]) -> Numbers:
    """Return a copy of the positions, or an earlier one that is equal, which saves memory."""
    return next((old for old in earlier if np.array_equal(old, positions)), np.array(positions))


def _bound(function: Any) -> Any:
    """Return a map that keeps today's value of each variable, such as that of a loop."""
    if not (isinstance(function, FunctionType) and function.__closure__):
        return function
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__)
    code, defaults = function.__code__, function.__defaults__
    bound = FunctionType(code, function.__globals__, argdefs=defaults, closure=cells)
    bound.__kwdefaults__ = function.__kwdefaults__
    return bound


def _are_numbers_below(values: Numbers, limit: int) -> bool:
    is_list = values.ndim == 1 and len(values) > 0 and values.dtype.kind in "iu"
    return bool(is_list and values.min() >= 0 and values.max() < limit)
