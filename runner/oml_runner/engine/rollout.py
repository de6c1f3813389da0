"""Take a batch of streams and candidates through a stream, one resumable event at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.seeds import SeedKey, seed_globals, seeded_globals
from oml_runner.datasets.problem import Numbers
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.graphed_learning import GraphedLearning
from oml_runner.engine.measuring import ANYTIME, Measured, Predictions
from oml_runner.engine.representation import Representation
from oml_runner.engine.schedule import Lesson, Pause, Schedule, Scoring, TaskEnd
from oml_runner.engine.scoring import Scorer
from oml_runner.engine.stream_copies import copies_for
from oml_runner.engine.streams import Side, Streams, StreamSamples, draw_stream, uploaded
from oml_runner.learners.base import Learner, Pair, State
from oml_runner.nn import costs, devices
from oml_runner.nn.graphs.step import weakly
from oml_runner.scenarios.base import Phase
from oml_runner.scenarios.protocol import Evaluation

_LESSONS_FOR_A_GRAPH = 24
"""Fewer wouldn't win back the time that a graph's checks take."""
_SCORED_OF_ALL = 1000
"""The most training samples of a task that are scored, where a stream learns all of a class."""


class Rollout:
    def __init__(
        self,
        representation: Representation,
        learner: Learner,
        protocol: Evaluation,
        seed: int,
        batch: StreamBatch,
        candidates: list[dict[str, float]],
        *,
        graphs: bool = True,
    ) -> None:
        """`candidates` are the settings of those that the batch numbers."""
        self.batch, self._learner, self._protocol = batch, learner, protocol
        self.scores: dict[str, dict[int, Tensor]] = {"test": {}, "train": {}, "diverged": {}}
        """By count: the score of each [candidate, stream, task], and `diverged` for each pair."""
        self.measured: Measured = {}
        problem, names = representation.problem, batch.names(seed)
        self._name, self._has_classes = names[0], problem.has_classes
        drawn = [
            draw_stream(problem, protocol, n, batch.length, tuning=batch.tuning) for n in names
        ]
        own = [representation.of_stream(protocol, name) for name in names]
        self._streams = Streams(drawn, own, protocol)
        one = self._streams.samples("test", np.zeros((len(names), 1), np.int64), ("size",))
        self._schedule = Schedule(learner, protocol, drawn, batch.counts, one.inputs[0].numel())
        self._done = self._buffer_draws = 0
        self._sample_bytes = one.inputs[0].nbytes + one.targets[0].nbytes
        self._is_longest_reported = not batch.tuning and batch.counts[-1] == protocol.learned[-1]
        is_followed = self._is_longest_reported and not learner.shuffled_passes
        self._score_every = protocol.score_every if is_followed else None
        self.pauses = self._schedule.pauses(self._score_every) if self._score_every else {}
        self._told = [
            phase
            for phase in get_args(Phase)
            if learner.task_parameter(phase) and protocol.scenario.tells_task_in(phase)
        ]
        self._copies = copies_for(
            learner,
            candidates,
            dict(zip(names, own, strict=True)),
            protocol,
            batch.length,
            self._schedule.step_samples,
            one.inputs[0, 0],
        )
        seed_globals(*self._name, "start")
        with torch.no_grad():
            self._state = learner.start(self._copies)

        ((self._usual_shape, repeats),) = Counter(map(_shape, self.lessons)).most_common(1)
        self._graph: GraphedLearning | None = None
        worthwhile = learner.learns_step_by_step and repeats >= _LESSONS_FOR_A_GRAPH
        if graphs and worthwhile and devices.uses_graphs(problem.device):
            learn, reseed = weakly(self._learn), weakly(self._reseed)
            self._graph = GraphedLearning(learner, self._copies, learn, reseed)

    @property
    def finished(self) -> bool:
        return self._done == len(self._schedule.events)

    @property
    def fraction_done(self) -> float:
        return self._done / len(self._schedule.events)

    @property
    def lessons(self) -> list[Lesson]:
        return self._schedule.lessons

    @property
    def settled(self) -> bool:
        """Whether the lessons from here on all take the same path."""
        return self._graph is None or self._graph.step.settled

    @property
    def holds_graph(self) -> bool:
        return self._graph is not None and self._graph.step.replays

    def step(self) -> None:
        self._reseed()
        with costs.counting_draws() as draws:
            match self._schedule.events[self._done].action:
                case Lesson() as lesson:
                    self.learn(lesson, self.pauses.get(self._done, ()))
                case TaskEnd(task):
                    self._end_task(task)
                case Scoring(count) if self._is_longest_reported and count == self.batch.counts[-1]:
                    self._score_the_end(count)
                case Scoring(count):
                    self.score(count)
        self._buffer_draws += sum(draws)
        self._done += 1
        if self._graph and self.finished:
            self._graph.step.release()

    @property
    def _number(self) -> tuple[int, int]:
        """The next event's number. A finished rollout stays at its last, which only scores."""
        return self._schedule.events[self._done - self.finished].number

    @property
    def _moment(self) -> SeedKey:
        """The name of the current event's random numbers."""
        piece, part = self._number
        return ("piece", piece, part) if part else ("piece", piece)

    def _reseed(self) -> None:
        seed_globals(*self._name, *self._moment)

    def _for_all_candidates(self, tensor: Tensor) -> Tensor:
        if (candidates := len(self.batch.candidates)) == 1:
            return tensor
        return tensor.expand(candidates, *tensor.shape).flatten(0, 1)

    def _samples(self, side: Side, places: Numbers) -> StreamSamples:
        """Return every copy's samples at the same `places` of each stream."""
        everywhere = np.broadcast_to(places, (len(self.batch.streams), len(places)))
        samples = self._streams.samples(side, everywhere, (side, int(places[0]), len(places)))
        return StreamSamples(*map(self._for_all_candidates, samples))

    @torch.no_grad()
    def learn(self, lesson: Lesson, pauses: Sequence[Pause] = ()) -> None:
        protocol, (places, slots) = self._protocol, self._schedule.places(lesson)
        inputs, targets, stages = self._streams.samples(
            "train", places, self._moment, augment=protocol.augment
        )
        further = {} if slots is None else {"slots": uploaded(slots, targets.device)}
        if "learn" in self._told:
            further["task"] = protocol.scenario.own_tasks(
                stages, targets, protocol.classes_per_task
            )
        given = {"inputs": inputs, "targets": targets} | further
        if pauses:
            self._learn_with_pauses(given, lesson.steps, pauses)
        elif self._graph and _shape(lesson) == self._usual_shape:
            self._state = self._graph(self._state, **given)
        else:
            self._state = self._learn(self._state, **given)

    def _learn_with_pauses(
        self, given: dict[str, Tensor], steps: int, pauses: Sequence[Pause]
    ) -> None:
        cuts = [0, *(pause.step for pause in pauses), steps]
        for (start, stop), pause in zip_longest(pairwise(cuts), pauses):
            if start < stop:
                part = {name: t.flatten(1, 2)[:, None, start:stop] for name, t in given.items()}
                self._state = self._learn(self._state, **part)
            if pause:
                with seeded_globals(*self._name, "pause", pause.samples):
                    scores, _ = self._scored(pause.tasks, ["test"])
                self._note(ANYTIME, pause.samples, scores["test"][0].mean(1).tolist())

    def _learn(self, state: State, **given: Tensor) -> State:
        given = {name: self._for_all_candidates(tensor) for name, tensor in given.items()}
        inputs, targets = given.pop("inputs"), given.pop("targets")
        state = self._learner.learn(self._copies, state, inputs, targets, **given)
        return self._returned(state, "learn")

    @torch.no_grad()
    def _end_task(self, task: int) -> None:
        places, at_once = self._schedule.places_of_task(task), self._schedule.samples_at_once

        def parts() -> Iterator[Pair]:
            for start in range(0, len(places), at_once):
                yield self._samples("train", np.array(places[start : start + at_once]))[:2]

        state = self._learner.end_task(self._copies, self._state, parts())
        self._state = self._returned(state, "end_task")

    def _returned(self, state: State, method: str) -> State:
        if state is None:
            raise OwnCodeError(f"{self._learner.title}: {method} should return the state")
        return state

    def _note(self, name: str, place: int, values: list[float]) -> None:
        self.measured.setdefault(name, {})[place] = values

    @torch.no_grad()
    def _score_the_end(self, count: int) -> None:
        """Score the stream for the last time, and note what it has cost."""
        learner, copies, shown = self._learner, self._copies, self._schedule.shown()
        # A prediction may keep what it has solved for, which the learner could do without.
        state_bytes = learner.state_bytes(copies, self._state)
        self.score(count)
        for name, value in {
            "learner_parameters": learner.parameter_count(copies, self._state),
            "state_bytes": state_bytes + self._schedule.stored_samples() * self._sample_bytes,
            "online_samples": learner.samples_stepped_on(shown) + self._buffer_draws,
        }.items():
            self._note(name, count, [float(value)] * copies.count)
        if self._score_every:
            self._note(ANYTIME, shown.samples, self.scores["test"][count][0].mean(1).tolist())

    @torch.no_grad()
    def score(self, count: int) -> None:
        protocol, batch = self._protocol, self.batch
        sides: list[Side] = ["test", "train"] if self._has_classes else ["test"]
        if batch.tuning:
            sides = ["train" if protocol.tune_on == "train_images" else "test"]
        kept = (
            Predictions(self._copies.criterion) if protocol.metrics and not batch.tuning else None
        )
        is_first = count == batch.counts[0]
        scores, diverged = self._scored(protocol.tasks_at(count), sides, kept, probe=is_first)
        for name, values in (scores | {"diverged": diverged}).items():
            self.scores[name][count] = values
        for name, measured in kept.measured(protocol.metrics, diverged[0]).items() if kept else ():
            self._note(name, count, measured)

    def _scored(
        self, tasks: int, sides: list[Side], kept: Predictions | None = None, *, probe: bool = False
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return each side's scores on the first tasks, and which copies have diverged.

        `kept` receives the predictions on the test samples. `probe` checks a user's learner.
        """
        protocol, learner, batch = self._protocol, self._learner, self.batch
        self._state = self._returned(
            learner.before_scoring(self._copies, self._state), "before_scoring"
        )
        sizes = {side: self._streams.sides[side].sizes[:tasks] for side in sides}
        # A user's learner may expect one task a call, and a user's map may draw random numbers.
        fixed = "predict" in self._told or bool(protocol.scenario.definition)
        scorer = Scorer(
            self._copies,
            self._samples,
            self._predict,
            learner.may_rule_out,
            not learner.definition,
            fixed,
        )
        if learner.definition and probe:
            probed = sizes[sides[0]][: 1 if fixed else None]
            scorer.require_independent(learner.title, sides[0], int(probed.sum()))
        most = {"train": _SCORED_OF_ALL} if protocol.train_samples == "all" else {}
        shape = len(batch.candidates), len(batch.streams), -1
        scores = {
            s: scorer.by_task(s, sizes[s], most.get(s), kept if s == "test" else None).view(shape)
            for s in sides
        }
        diverged = ~torch.cat(list(scores.values()), 2).isfinite().all(2)
        worst = self._copies.criterion.worst
        return {s: v.masked_fill(diverged[..., None], worst) for s, v in scores.items()}, diverged

    def _predict(self, inputs: Tensor, tasks: Tensor) -> Tensor:
        told = {"task": tasks} if "predict" in self._told else {}
        outputs = self._learner.predict(self._copies, self._state, inputs, **told)
        wanted = [*inputs.shape[:2], self._copies.outputs]
        found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != wanted:
            raise OwnCodeError(
                f"{self._learner.title}: predict should return a tensor [copy, sample, output], "
                f"here {wanted}, but returns {found}"
            )
        return outputs

    def state_dict(self) -> dict[str, Any] | None:
        """Return None if the learner's state can't be saved."""
        if (saved := self._learner.save(self._state)) is None:
            return None
        piece, part = self._number
        position = {"done": piece, "part": part, "revision": self._learner.revision}
        return position | {"learner": saved} | self._findings()

    def _findings(self) -> dict[str, Any]:
        return {"scores": self.scores, "measured": self.measured, "draws": self._buffer_draws}

    def _take_findings(self, state: dict[str, Any]) -> None:
        self.scores, self.measured = state["scores"], state["measured"]
        self._buffer_draws = state["draws"]

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["revision"] != self._learner.revision:
            return  # Another revision's state may mean something else, so the streams start again.
        # Drawing the earlier lessons again brings the shuffling and the reservoirs back.
        while (event := self._schedule.events[self._done]).number < (state["done"], state["part"]):
            if isinstance(event.action, Lesson):
                self._schedule.places(event.action)
            self._done += 1
        self._take_findings(state)
        self._state = self._learner.restore(self._copies, self._state, state["learner"])


def _shape(lesson: Lesson) -> tuple[int, int, int]:
    return len(lesson.epochs), len(lesson.samples), lesson.batch_size
