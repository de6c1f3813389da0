"""The scenarios in which every task has all the classes, under its own map of the inputs."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.scenarios.base import Scenario, StreamData, Task


class MappedInputs(Scenario):
    smoke_limits: ClassVar = {"tasks": 2}

    tasks: Annotated[int, Field(ge=1, le=1000)] = 20
    """Copies of all the classes. The first is mapped too."""

    @abstractmethod
    def draw_map(self, values: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """Draw one task's map, for inputs of so many values each."""

    def split(self, data: StreamData, rng: np.random.Generator) -> Iterator[Task]:
        train, test = np.arange(len(data.train_labels)), np.arange(len(data.test_labels))
        for _ in range(self.tasks):
            map_inputs = self.draw_map(int(np.prod(data.input_shape)), rng)
            yield Task(train, test, map_inputs, shuffle=True)

    def task_count(self, data: Callable[[], StreamData]) -> int:
        return self.tasks


class Permuted(MappedInputs):
    """Each task has all the classes, with the input's values in its own random order."""

    kind: Literal["permuted"]

    def draw_map(self, values: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        order = torch.from_numpy(rng.permutation(values))
        return functools.partial(nn.transforms.permute, order=order)


class Rotated(MappedInputs):
    """Each task has all the classes, with the images turned by its own random angle."""

    kind: Literal["rotated"]
    degrees: Annotated[float, Field(gt=0, le=360)] = 180.0
    """Each angle is uniform from 0 to this, anticlockwise."""

    def draw_map(self, values: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        return functools.partial(nn.transforms.rotate, degrees=rng.uniform(0, self.degrees))

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if len(run.input_shape) != 3:
            found = f"the inputs have the shape {list(run.input_shape)}"
            why = f"rotated needs images [channel, row, column], but {found}"
            yield Mistake.at("evaluation.scenario", why)
