"""Draw streams, and look their samples up when they are needed. No input is held ahead."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.seeds import SeedKey, derive, numpy_generator, seeded_globals
from oml_runner.datasets.problem import Drawn, Encode, Numbers, Problem
from oml_runner.engine.representation import Representation, joined
from oml_runner.scenarios.base import StreamData, Task
from oml_runner.scenarios.protocol import Evaluation

Side = Literal["train", "test"]


def uploaded(numbers: Numbers, device: torch.device) -> Tensor:
    """Put the numbers on the device, without waiting for the work that a GPU has queued."""
    return torch.from_numpy(numbers).to(device, non_blocking=True)


class Stream(NamedTuple):
    name: SeedKey
    train: Drawn
    test: Drawn
    tasks: list[Task]

    def layout(self) -> object:
        """Return a value that is equal for streams which can run side by side."""
        sides = (
            _layout([getattr(task, side) for task in self.tasks]) for side in ("train", "test")
        )
        return len(self.train.keys), len(self.test.keys), *sides, *(t.shuffle for t in self.tasks)


def draw_stream(
    problem: Problem, protocol: Evaluation, name: SeedKey, length: int, *, tuning: bool
) -> Stream:
    classes, sampling = protocol.classes_at(length), protocol.sampling(tuning=tuning)
    train, test = problem.draw(classes, sampling, numpy_generator(*name))
    shape, scenario = problem.input_spec.shape, protocol.scenario
    data = StreamData(train.labels, test.labels, shape, protocol.classes_per_task)
    tasks = scenario.tasks_of(data, name)
    if len(tasks) < (needed := protocol.tasks_at(length)):
        found = f"yields {len(tasks)} tasks for one stream, and {needed} for another"
        raise OwnCodeError(f"{scenario.title}: split {found}")
    return Stream(name, train, test, tasks)


def _layout(parts: list[Numbers]) -> tuple[tuple[int, bool], ...]:
    """Return each task's size, and whether it has other samples than the task before."""
    return tuple((len(part), not n or part is not parts[n - 1]) for n, part in enumerate(parts))


class _TaskSamples:
    """The streams' training or test samples. A sample's place counts along task after task."""

    def __init__(self, streams: Sequence[Stream], side: Side, device: torch.device) -> None:
        drawn: list[Drawn] = [getattr(stream, side) for stream in streams]
        self.host_keys = torch.stack([samples.keys for samples in drawn])
        self.keys = self.host_keys.flatten(0, 1).to(device)
        self.targets = torch.cat([samples.targets for samples in drawn]).to(device)
        parts = [[getattr(task, side) for task in stream.tasks] for stream in streams]
        self.sizes, is_new = map(np.array, zip(*_layout(parts[0]), strict=True))
        self._ends = self.sizes.cumsum()
        # Tasks that share their samples share their rows, so memory doesn't grow with the tasks.
        new = np.flatnonzero(is_new)
        self._rows = np.stack([np.concatenate([own[n] for n in new]) for own in parts])
        self._rows += self.host_keys.shape[1] * np.arange(len(streams))[:, None]
        self._first_of_stream = self._rows.shape[1] * np.arange(len(streams))[:, None]
        self._shifts = (self.sizes * is_new).cumsum() - self._ends

    def locate(self, places: Numbers) -> tuple[Numbers, Numbers]:
        """Return the task and the row of `keys` at each of `places` [stream, place]."""
        tasks = self._ends.searchsorted(places, side="right")
        return tasks, self._rows.take(self._first_of_stream + places + self._shifts[tasks])


class StreamSamples(NamedTuple):
    inputs: Tensor
    """What the layers that learn get: the outputs of any frozen ones."""
    targets: Tensor
    tasks: Tensor
    """The task during which each sample arrives, or which it tests."""


class Streams:
    """Streams of one layout, side by side, each with the network that it starts from."""

    def __init__(
        self, streams: Sequence[Stream], networks: Sequence[Representation], protocol: Evaluation
    ) -> None:
        self.drawn, self._protocol, self._problem = streams, protocol, networks[0].problem
        self.sides = {s: _TaskSamples(streams, s, self._problem.device) for s in get_args(Side)}
        self._frozen = [network.frozen(protocol) for network in networks]
        tasks = [task for stream in streams for task in stream.tasks]
        self._maps_labels = any(task.map_labels for task in tasks)
        self._shared: Encode | None = None
        """It resolves the keys of all streams at once, where they treat an input alike."""
        if not any(task.map_inputs for task in tasks):
            self._shared = networks[0].shared_inputs(protocol, self.sides["test"].host_keys)

    def samples(
        self, side: Side, places: Numbers, draw: SeedKey, *, augment: bool = False
    ) -> StreamSamples:
        """Return the samples at `places` [stream, ...]. `draw` names any random numbers."""
        source, device = self.sides[side], self._problem.device
        tasks, rows = source.locate(places.reshape(len(places), -1))
        at, own_tasks = uploaded(np.array([rows.ravel(), tasks.ravel()]), device).unbind()
        keys, targets = source.keys.index_select(0, at), source.targets.index_select(0, at)
        if self._shared and not augment:
            inputs = self._shared(keys)
        else:
            own = zip(self.drawn, self._frozen, keys.chunk(len(tasks)), tasks, strict=True)
            inputs = joined([self._encoded(*of_stream, draw, augment) for of_stream in own])
        if self._maps_labels:
            pairs = zip(self.drawn, targets.chunk(len(tasks)), tasks, strict=True)
            targets = joined([self._mapped("map_labels", *pair, draw) for pair in pairs])
        parts = inputs, targets, own_tasks
        return StreamSamples(*[part.reshape(places.shape + part.shape[1:]) for part in parts])

    def _encoded(
        self,
        stream: Stream,
        frozen: Encode,
        keys: Tensor,
        tasks: Numbers,
        draw: SeedKey,
        augment: bool,
    ) -> Tensor:
        generator = torch.Generator(keys.device).manual_seed(derive(*stream.name, "augment", *draw))
        inputs = self._problem.raw_inputs(keys, generator if augment else None)
        return frozen(self._mapped("map_inputs", stream, inputs, tasks, draw))

    def _mapped(
        self, name: str, stream: Stream, values: Tensor, tasks: Numbers, draw: SeedKey
    ) -> Tensor:
        """Put each sample through its own task's map of this name."""
        if (tasks[1:] < tasks[:-1]).any():
            order = tasks.argsort(kind="stable")
            there, back = uploaded(np.stack([order, order.argsort()]), values.device)
            by_task = self._mapped(name, stream, values.index_select(0, there), tasks[order], draw)
            return by_task.index_select(0, back)
        present, sizes = (found.tolist() for found in np.unique(tasks, return_counts=True))
        parts = [
            self._call(change, own, (*stream.name, name, *draw, task))
            if (change := getattr(stream.tasks[task], name))
            else own
            for task, own in zip(present, values.split_with_sizes(sizes), strict=True)
        ]
        return joined(parts)

    def _call(self, change: Encode, values: Tensor, seed_key: SeedKey) -> Tensor:
        if (scenario := self._protocol.scenario).definition is None:
            return change(values)
        with seeded_globals(*seed_key), calling_own_code(f"{scenario.title} fails"):
            changed = torch.as_tensor(change(values))
        changed = changed if changed.ndim else changed[None]  # NumPy takes one label as a scalar.
        if changed.shape != values.shape:
            found = f"turns the shape {list(values.shape)} into {list(changed.shape)}"
            raise OwnCodeError(f"{scenario.title}: a task's map {found}. It must keep the shape")
        return changed.to(values)
