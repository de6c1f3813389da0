"""What happens when along a stream, and which samples each step sees.

Shuffling and replay never look at the data, so they are drawn as places, an epoch at a time.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oml_runner.core.seeds import numpy_generator
from oml_runner.datasets.problem import Numbers
from oml_runner.engine.streams import Stream
from oml_runner.learners.base import Learner, Shown
from oml_runner.nn.fast.head_sgd import CHUNK_ROWS
from oml_runner.nn.reservoir import NO_SLOT, Replayed
from oml_runner.scenarios.protocol import Evaluation

_LESSON_VALUES = 2**19
"""The most input values of a stream in one call of a learner. It bounds the memory."""
_LESSON_STEPS = 1024
"""The most steps in one call. It bounds the wait for a checkpoint."""
_LESSONS_AHEAD = 32
"""An epoch's lessons are drawn so many at a time, because each draw has a fixed cost."""


class Epoch(NamedTuple):
    task: int
    number: int


class Lesson(NamedTuple):
    """One call of `learn`: some steps of one epoch, or all of a few short ones."""

    epochs: list[Epoch]
    samples: range
    """Counted within each epoch."""
    batch_size: int

    @property
    def steps(self) -> int:
        return len(self.epochs) * len(self.samples) // self.batch_size


class Pause(NamedTuple):
    """A moment before one of a lesson's steps, at which the stream is scored."""

    step: int
    samples: int
    tasks: int
    """How many have begun."""


class TaskEnd(NamedTuple):
    task: int


class Scoring(NamedTuple):
    learned: int


class Event(NamedTuple):
    number: tuple[int, int]
    """Its piece of the stream, and its place within that. Checkpoints and seeds name it so."""
    action: Lesson | TaskEnd | Scoring


class Schedule:
    def __init__(
        self,
        learner: Learner,
        protocol: Evaluation,
        streams: Sequence[Stream],
        counts: list[int],
        sample_values: int,
    ) -> None:
        """The streams have one layout. `sample_values` is the size of one of a learner's inputs."""
        self._learner, self._protocol = learner, protocol
        self._tasks = streams[0].tasks[: protocol.tasks_at(counts[-1])]
        self._starts = np.cumsum([0, *(len(task.train) for task in self._tasks)]).tolist()
        rngs = [numpy_generator(*stream.name, "order").spawn(2) for stream in streams]
        self._shufflers = [rng for rng, _ in rngs]
        self._reservoirs = [learner.start_reservoir(rng, self._starts) for _, rng in rngs]
        self._order: tuple[object, Numbers] | None = None
        self._ahead: list[Replayed] = []
        self._replayed = 0

        one_step = np.zeros((1, protocol.batch_size), np.int64)
        spare = learner.start_reservoir(numpy_generator(), self._starts)
        self.step_samples = learner.with_replay(one_step, spare).places.size
        """The samples in a full step, with those that are replayed."""
        self.samples_at_once = max(1, _LESSON_VALUES // sample_values)
        self._short_lesson = max(CHUNK_ROWS, min(learner.lesson_samples, self.samples_at_once))
        self.events = [
            Event((piece, part), action)
            for piece, actions in enumerate(self._pieces(counts))
            for part, action in enumerate(actions)
        ]

    @property
    def lessons(self) -> list[Lesson]:
        return [action for _, action in self.events if isinstance(action, Lesson)]

    def pauses(self, every: int) -> dict[int, list[Pause]]:
        """Return the pauses that follow each multiple of so many samples, by their event's index.

        They lie inside the lessons, so scoring changes neither the events nor their seeds.
        """
        found, samples, scored, tasks = defaultdict(list), 0, 0, 0
        for index, (_, lesson) in enumerate(self.events):
            if isinstance(lesson, Lesson):
                for step in range(lesson.steps):
                    if samples // every > scored // every:
                        found[index].append(Pause(step, scored := samples, tasks))
                    samples += lesson.batch_size
                    tasks = lesson.epochs[step * len(lesson.epochs) // lesson.steps].task + 1
        return found

    def shown(self) -> Shown:
        """Count what each stream has shown. All its lessons must have been asked for."""
        lessons = self.lessons
        return Shown(
            distinct=self._starts[-1],
            samples=sum(lesson.steps * lesson.batch_size for lesson in lessons),
            replayed=self._replayed,
            steps=sum(lesson.steps for lesson in lessons),
            first_task_steps=self._protocol.epochs
            * -(-self._starts[1] // self._protocol.batch_size),
        )

    def stored_samples(self) -> int:
        """Return how many of a finished stream's samples have to be kept for the learner."""
        return self._starts[-1] if self._learner.shuffled_passes else self._reservoirs[0].holds()

    def places_of_task(self, task: int) -> range:
        return range(self._starts[task], self._starts[task + 1])

    def _pieces(self, counts: list[int]) -> Iterator[list[Lesson | TaskEnd | Scoring]]:
        """Yield the actions piece by piece. Short epochs share one, because calls cost time."""
        protocol, passes, first = self._protocol, self._learner.shuffled_passes, 0
        steps = -(-len(self.places_of_task(0)) // protocol.batch_size)
        at_once = max(1, self._short_lesson // (steps * self.step_samples))
        for count in counts:
            tasks = range(first, first := protocol.tasks_at(count))
            if passes:
                epochs = [Epoch(task, n) for n in range(passes * protocol.epochs) for task in tasks]
            else:
                epochs = [Epoch(task, n) for task in tasks for n in range(protocol.epochs)]
            for start in range(0, len(epochs), at_once):
                yield list(self._actions(epochs[start : start + at_once]))
            yield [Scoring(count)]

    def _actions(self, epochs: list[Epoch]) -> Iterator[Lesson | TaskEnd]:
        learner, batch = self._learner, self._protocol.batch_size
        sizes = [len(self.places_of_task(epoch.task)) for epoch in epochs]
        are_alike = len(sizes) > 1 and len(set(sizes)) == 1 and sizes[0] % batch == 0
        is_short = sum(sizes) // batch * self.step_samples <= self._short_lesson
        if are_alike and is_short and not learner.ends_tasks:
            yield Lesson(epochs, range(sizes[0]), batch)
            return
        steps = max(1, min(self.samples_at_once // self.step_samples, _LESSON_STEPS))
        for epoch, size in zip(epochs, sizes, strict=True):
            whole, stride = (
                size - size % batch,
                size if learner.needs_whole_tasks else steps * batch,
            )
            for start in range(0, whole, stride):
                yield Lesson([epoch], range(start, min(start + stride, whole)), batch)
            if whole < size:
                yield Lesson([epoch], range(whole, size), size - whole)
            if learner.ends_tasks and epoch.number == self._protocol.epochs - 1:
                yield TaskEnd(epoch.task)

    def places(self, lesson: Lesson) -> Replayed:
        """Return [stream, epoch, step, sample]. Each lesson must be asked for once, in order."""
        if not self._ahead:
            start, size = lesson.samples.start, len(lesson.samples)
            left = len(self.places_of_task(lesson.epochs[0].task)) - start
            count = min(left // size, _LESSONS_AHEAD)
            drawn = self._draw(lesson._replace(samples=range(start, start + count * size)))
            if count == 1:
                return drawn
            parts = (np.split(part, count, 2) for part in drawn if part is not None)
            self._ahead = list(map(Replayed, *parts))
        return self._ahead.pop(0)

    def _draw(self, lesson: Lesson) -> Replayed:
        own = slice(lesson.samples.start, lesson.samples.stop)
        places = np.concatenate([self._order_of(e, own)[:, None] for e in lesson.epochs], 1)
        shape = *places.shape[:2], len(lesson.samples) // lesson.batch_size, -1
        if self.step_samples == self._protocol.batch_size:
            return Replayed(places.reshape(shape))
        steps = places.reshape(len(places), -1, lesson.batch_size)
        parts = zip(*map(self._learner.with_replay, steps, self._reservoirs), strict=True)
        drawn = Replayed(*(np.reshape(part, shape) for part in parts if part[0] is not None))
        added = (drawn.places if drawn.slots is None else drawn.slots)[0, ..., lesson.batch_size :]
        self._replayed += int(np.count_nonzero(added != NO_SLOT))
        return drawn

    def _order_of(self, epoch: Epoch, part: slice) -> Numbers:
        """Return [stream, sample]: the places that this part of the epoch goes through."""
        places = self.places_of_task(epoch.task)
        own = places[part]
        if self._learner.shuffled_passes:
            return self._shuffled(epoch.number, range(self._starts[-1]))[:, own.start : own.stop]
        # The samples of a single class were drawn in a random order.
        is_due = epoch.number or self._protocol.classes_per_task > 1
        if is_due and self._tasks[epoch.task].shuffle:
            return self._shuffled(epoch, places)[:, part]
        return np.arange(own.start, own.stop)[None].repeat(len(self._shufflers), 0)

    def _shuffled(self, occasion: object, places: range) -> Numbers:
        if self._order is None or self._order[0] != occasion:
            orders = [rng.permutation(len(places)) for rng in self._shufflers]
            self._order = occasion, places.start + np.stack(orders)
        return self._order[1]
