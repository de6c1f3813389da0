"""The protocol: try every candidate on the tuning streams, then report the best on fresh ones."""

import gc
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from oml_runner.datasets.problem import Problem
from oml_runner.engine.batching import StreamBatch, in_batches
from oml_runner.engine.measuring import Measurements
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.engine.stream_copies import copies_at_once
from oml_runner.engine.streams import draw_stream
from oml_runner.engine.widening import further_candidates
from oml_runner.learners.base import Learner
from oml_runner.nn import devices
from oml_runner.scenarios.protocol import Evaluation

log = logging.getLogger("oml_runner")

_STREAMED_VALUES = 2**27
"""The most numbers in the keys of streams that are drawn together. It bounds their memory."""
_USUALLY_ADDED = 6
"""The candidates that widening adds for each setting, for a forecast."""


class OnlineEvaluation:
    """One learner on one representation, one resumable step at a time."""

    def __init__(
        self,
        representation: Representation,
        learner: Learner,
        protocol: Evaluation,
        seed: int,
    ) -> None:
        self._representation, self._learner = representation, learner
        self.protocol, self._seed = protocol, seed
        self._criterion = representation.problem.criterion
        self._counts = protocol.learned
        self._candidates = learner.candidates()
        counts, streams = len(self._counts), protocol.streams
        tasks = protocol.tasks_at(self._counts[-1])
        shapes = {
            "tuning": (counts, len(self._candidates), protocol.tuning_streams),
            "test": (counts, streams),
            "train": (counts, streams),
            "diverged": (counts, streams),
            "final_tasks": (streams, tasks),
            "task_sums": (counts, tasks),
        }
        self._scores = {
            name: torch.full(shape, math.nan, dtype=torch.float64) for name, shape in shapes.items()
        }
        self._measurements = Measurements(self._counts, streams)
        self._chosen: list[int] = []
        self._most_copies, self._graphs = sys.maxsize, True
        self._queue = self._tuning_batches(range(len(self._candidates)))
        self._rollout: Rollout | None = None
        self._completed = 0
        if not protocol.tuning_streams:
            self._chosen = [0] * counts
            self._queue = self._reported_batches(self._chosen)

    @property
    def finished(self) -> bool:
        return not self._queue

    @property
    def problem(self) -> Problem:
        return self._representation.problem

    def likely_batches(self) -> list[StreamBatch]:
        """Return all its work, with the middle candidate in place of those not yet known."""
        middle, listed = len(self._candidates) // 2, range(len(self._candidates))
        added = [middle] * (_USUALLY_ADDED * len(self.protocol.widen))
        tuning = self._tuning_batches(listed) + self._tuning_batches(added)
        return tuning + self._reported_batches([middle] * len(self._counts))

    def progress(self) -> tuple[int, int, float | None]:
        """Count it as `learned` does, summed over all streams and candidates."""
        total = self._completed + sum(map(_work, self._queue))
        if not self._chosen:
            reported = self._passes(self._counts)
            total += self.protocol.streams * sum(counts[-1] for _, counts in reported)
        within = self._rollout.fraction_done * _work(self._rollout.batch) if self._rollout else 0
        return self._completed + int(within), total, None

    def step(self) -> None:
        if not self._fits(self._step):
            self._halve_batches()

    def _fits(self, work: Callable[[], None]) -> bool:
        """Run `work`. Return False if it ran out of memory, and a smaller batch might not."""
        try:
            work()
        except (MemoryError, RuntimeError) as error:
            can_shrink = _copies(self._queue[0]) > 1 or (
                self._rollout and self._rollout.holds_graph
            )
            if not (devices.out_of_memory(error) and can_shrink):
                raise
            return False
        return True

    def _halve_batches(self) -> None:
        """Start the current streams again in smaller batches. A single copy drops its graph."""
        copies = _copies(self._queue[0])
        self._rollout, self._most_copies, self._graphs = None, max(1, copies // 2), copies > 1
        gc.collect()  # A learner's state may hold tensors in cycles.
        log.warning("out of memory: trying again with %d copies at a time", self._most_copies)
        self._queue = [part for old in self._queue for part in in_batches(old, self._most_copies)]

    def _step(self) -> None:
        if self._rollout is None:
            self._rollout = self.start(self._queue[0])
            return
        self._rollout.step()
        if self._rollout.finished:
            self._record(self._rollout)
            self._completed += _work(self._queue.pop(0))
            self._rollout = None
            if not self._queue and not self._chosen:
                self._queue = self._widen()
            if not self._queue and not self._chosen:
                self._chosen = self._choose()
                self._queue = self._reported_batches(self._chosen)

    def tune(self) -> float:
        """Run the tuning alone, and return the chosen candidate's score at the last count."""
        while not self._chosen:
            self.step()
        return float(self._scores["tuning"][-1, self._chosen[-1]].mean())

    def start(self, batch: StreamBatch) -> Rollout:
        settings = [self._candidates[index] for index in batch.candidates]
        work = self._representation, self._learner, self.protocol, self._seed
        return Rollout(*work, batch, settings, graphs=self._graphs)

    def _passes(self, counts: list[int]) -> list[tuple[int, list[int]]]:
        """Return the passes that score these counts, each as its streams' length and its counts."""
        if self.protocol.streams_per_count:
            return [(count, [count]) for count in counts]
        if self._learner.shuffled_passes:
            return [(self._counts[-1], [count]) for count in counts]
        return [(self._counts[-1], counts)]

    def _split(self, batch: StreamBatch) -> Iterator[StreamBatch]:
        """Yield parts whose streams have one layout, and that fit in memory."""
        protocol, problem, candidates = self.protocol, self.problem, len(batch.candidates)
        copies = copies_at_once(
            self._learner, self._representation, protocol, batch.length, candidates
        )
        alike: dict[object, list[int]] = defaultdict(list)
        samples = protocol.classes_at(batch.length) * (protocol.samples_per_class or 0)
        for number, name in zip(batch.streams, batch.names(self._seed), strict=True):
            layout = None
            if protocol.scenario.definition or not protocol.samples_per_class:
                stream = draw_stream(problem, protocol, name, batch.length, tuning=batch.tuning)
                layout, samples = stream.layout(), len(stream.train.keys) + len(stream.test.keys)
            alike[layout].append(number)
        values = samples * (problem.values_per_key + (problem.target_size or 1) - 1)
        if protocol.metrics and not batch.tuning:  # They need all of a stream's outputs at once.
            values += samples * protocol.stream_outputs(batch.length, problem.target_size)
        fitting = max(1, _STREAMED_VALUES // values) * candidates
        for streams in alike.values():
            part = batch._replace(streams=streams)
            yield from in_batches(part, min(copies, fitting, self._most_copies))

    def _widen(self) -> list[StreamBatch]:
        """Return the tuning of any further candidates that the scores so far ask for."""
        scores, tried = self._scores["tuning"], len(self._candidates)
        deciding = (scores if self.protocol.rate_per_count else scores[-1:]).mean(2).numpy()
        bounds, sign = self.protocol.widen, self._criterion.sign
        if not (further := further_candidates(self._candidates, deciding, bounds, sign)):
            return []
        log.info("widening the candidates by %s", further)
        self._candidates = [*self._candidates, *further]
        self._scores["tuning"] = F.pad(scores, (0, 0, 0, len(further)), value=math.nan)
        return self._tuning_batches(range(tried, len(self._candidates)))

    def _tuning_batches(self, numbers: Iterable[int]) -> list[StreamBatch]:
        if not ((candidates := list(numbers)) and self.protocol.tuning_streams):
            return []
        passes = self._passes(self._counts)
        streams = list(range(self.protocol.tuning_streams))
        return [
            part
            for length, counts in (passes if self.protocol.rate_per_count else passes[-1:])
            for part in self._split(StreamBatch(True, length, counts, streams, candidates))
        ]

    def _choose(self) -> list[int]:
        """Return the best candidate for each count. The first of equals wins."""
        merit = self._criterion.sign * self._scores["tuning"].mean(2)
        if self.protocol.rate_per_count:
            return [int(row.argmax()) for row in merit]
        return [int(merit[-1].argmax())] * len(self._counts)

    def _reported_batches(self, choices: list[int]) -> list[StreamBatch]:
        batches: list[StreamBatch] = []
        streams = list(range(self.protocol.streams))
        for candidate in dict.fromkeys(choices):
            own = [
                c for c, chosen in zip(self._counts, choices, strict=True) if chosen == candidate
            ]
            for length, counts in self._passes(own):
                if counts[-1] == self._counts[-1] and not self._learner.shuffled_passes:
                    counts = self._counts  # The longest pass also draws the forgetting map.
                batches += self._split(StreamBatch(False, length, counts, streams, [candidate]))
        return batches

    def _record(self, rollout: Rollout) -> None:
        batch, scores, reported = rollout.batch, self._scores, []
        for count in batch.counts:
            row = self._counts.index(count)
            found = {name: by[count].cpu() for name, by in rollout.scores.items() if count in by}
            diverged = found.pop("diverged")
            if batch.tuning:
                (by_task,) = found.values()
                block = torch.tensor(batch.candidates)[:, None], torch.tensor(batch.streams)
                scores["tuning"][row][block] = by_task.mean(2)
                continue
            own_streams = batch.length == count or not self.protocol.streams_per_count
            if own_streams and batch.candidates == [self._chosen[row]]:
                reported.append(count)
                scores["diverged"][row, batch.streams] = diverged[0].double()
                for name, by_task in found.items():
                    scores[name][row, batch.streams] = by_task[0].mean(1)
            if batch.counts[-1] == self._counts[-1]:
                self._record_tasks(row, batch.streams, found["test"][0])
        self._measurements.record(rollout.measured, batch.streams, reported)

    def _record_tasks(self, row: int, streams: list[int], by_task: Tensor) -> None:
        sums = self._scores["task_sums"][row, : by_task.shape[1]]
        sums.nan_to_num_(nan=0.0, posinf=math.inf).add_(by_task.sum(0))
        if row == len(self._counts) - 1:
            self._scores["final_tasks"][streams] = by_task

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the finished evaluation, as the variables of a run file."""
        scores = {name: tensor.numpy() for name, tensor in self._scores.items()}
        arrays = {
            "learned": np.array(self._counts),
            self._criterion.metric: scores["test"],
            "diverged": scores["diverged"].astype(np.int8),
            "chosen": np.array(self._chosen),
            "final_task_score": scores["final_tasks"],
            "forgetting": scores["task_sums"] / self.protocol.streams,
        }
        if self.protocol.tuning_streams:
            arrays["tuning_score"] = scores["tuning"]
        if self.problem.has_classes:
            arrays["train_accuracy"] = scores["train"]
        for name in self._candidates[0]:
            arrays[f"candidate_{name}"] = np.array([values[name] for values in self._candidates])
        return arrays | self._measurements.arrays()

    def state_dict(self) -> dict[str, Any]:
        return {
            "completed": self._completed,
            "candidates": self._candidates,
            "chosen": self._chosen,
            "scores": self._scores,
            "measurements": self._measurements.values,
            # Saved, not planned again: another device would size the batches differently.
            "queue": [list(batch) for batch in self._queue],
            "rollout": self._rollout.state_dict() if self._rollout else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._completed, self._chosen = state["completed"], state["chosen"]
        self._scores, self._measurements.values = state["scores"], state["measurements"]
        self._candidates = state["candidates"] or self._candidates
        self._queue = [StreamBatch(*batch) for batch in state["queue"]]
        self._rollout = None
        if state["rollout"] is not None and not self._fits(lambda: self._resume(state["rollout"])):
            self._halve_batches()

    def _resume(self, saved: dict[str, Any]) -> None:
        self._rollout = self.start(self._queue[0])
        self._rollout.load_state_dict(saved)


def _copies(batch: StreamBatch) -> int:
    return len(batch.streams) * len(batch.candidates)


def _work(batch: StreamBatch) -> int:
    return batch.counts[-1] * _copies(batch)
