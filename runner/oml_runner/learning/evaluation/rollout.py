"""Take a batch of streams and candidates through a stream, one resumable piece at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning.adam import restore
from oml_runner.learning.criteria import CrossEntropy
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.fast.head_sgd import CHUNK_ROWS
from oml_runner.learning.online.optimizers import build_learner
from oml_runner.learning.online.schedules import schedule, shuffled_passes
from oml_runner.learning.problems.interface import Split, Stream
from oml_runner.learning.randomness import numpy_generator, torch_generator
from oml_runner.spec.online import OnlineLearner

_SCORED_VALUES = 2**22
"""Feature values that are scored at once, which bounds memory."""
_SCORED_IMAGES = 256


class StreamBatch(NamedTuple):
    """What one rollout covers. Its values are plain, so that it can be checkpointed."""

    tuning: bool
    length: int
    """The classes or functions in each stream. The rollout stops at its last count."""
    counts: list[int]
    streams: list[int]
    candidates: list[int]


class Rollout:
    def __init__(
        self,
        representation: Representation,
        learner: OnlineLearner,
        protocol: Evaluation,
        seed: int,
        leg: StreamBatch,
    ) -> None:
        self.leg = leg
        self.scores: dict[str, dict[int, Tensor]] = {"test": {}, "train": {}, "diverged": {}}
        """By count: the score of each [candidate, stream, task], and `diverged` for each pair."""
        self._protocol, self._loss = protocol, representation.problem.loss
        problem, cut = representation.problem, representation.cut(protocol)
        split: Split = "validation" if leg.tuning and protocol.tune_on == "validation" else "test"
        # A stream depends on nothing but its name, so every method and batch size gets the same.
        names = [(seed, "tuning" if leg.tuning else "report", leg.length, s) for s in leg.streams]
        learned = leg.counts[-1]

        drawn = [problem.stream(split, leg.length, protocol, numpy_generator(*n)) for n in names]
        parts = [torch.stack(part)[:, :learned].flatten(1, 2) for part in zip(*drawn, strict=True)]
        self._features = cut.features
        self._features.prepare(Stream(*parts).test_keys)
        self._streams = Stream(*(part.to(problem.device) for part in parts))
        orders = [schedule(learner, protocol, learned, numpy_generator(*n, "order")) for n in names]
        self._schedule = torch.from_numpy(np.stack(orders)).to(problem.device)

        outputs = problem.stream_outputs(protocol, leg.length)
        heads = [
            representation.starting_head(protocol, outputs, torch_generator(*name, "head"))
            for name in names
        ]
        starts = [[*cut.encoder_weights, *head] for head in heads] * len(leg.candidates)
        weights = [torch.stack(copies).contiguous() for copies in zip(*starts, strict=True)]
        candidates = learner.candidates()
        chosen = [candidates[index] for index in leg.candidates]
        batch = self._schedule.shape[-1]
        self._learner = build_learner(learner, cut.copies, weights, chosen, batch)
        self._tasks_per_count = max(1, shuffled_passes(learner))
        self._pieces = list(self._plan_pieces())
        self._done = 0

    @property
    def finished(self) -> bool:
        return self._done == len(self._pieces)

    @property
    def fraction_done(self) -> float:
        return self._done / len(self._pieces)

    def _plan_pieces(self) -> Iterator[slice | int]:
        """Slices of tasks to learn, and between them the counts to score."""
        tasks_at_once = max(1, CHUNK_ROWS // self._schedule[0, 0].numel())
        start = 0
        for count in self.leg.counts:
            end = count // self._protocol.classes_per_task * self._tasks_per_count
            for first in range(start, end, tasks_at_once):
                yield slice(first, min(first + tasks_at_once, end))
            yield count
            start = end

    @torch.no_grad()
    def step(self) -> None:
        piece = self._pieces[self._done]
        if isinstance(piece, slice):
            self._learn(self._schedule[:, piece])
        else:
            self._score(piece)
        self._done += 1

    def _for_all_candidates(self, tensor: Tensor) -> Tensor:
        return tensor.expand(len(self.leg.candidates), *tensor.shape).flatten(0, 1)

    def _learn(self, rows: Tensor) -> None:
        streams = torch.arange(len(rows), device=rows.device).view(-1, 1, 1, 1)
        features = self._features(self._streams.train_keys[streams, rows])
        targets = self._streams.train_targets[streams, rows]
        self._learner.learn(*map(self._for_all_candidates, (features, targets)))

    def _score(self, count: int) -> None:
        streams, protocol = self._streams, self._protocol
        if self.leg.tuning:
            wanted = ["train" if protocol.tune_on == "train_images" else "test"]
        else:
            wanted = ["test", "train"] if isinstance(self._loss, CrossEntropy) else ["test"]
        samples = {
            "test": (streams.test_keys, streams.test_targets, count * protocol.test_samples),
            "train": (streams.train_keys, streams.train_targets, count * protocol.train_samples),
        }
        shape = (
            len(self.leg.candidates),
            len(self.leg.streams),
            count // protocol.classes_per_task,
        )
        scores = {name: self._sample_scores(*samples[name]).view(*shape, -1) for name in wanted}
        finite = torch.stack([score.isfinite().flatten(2).all(2) for score in scores.values()])
        diverged = self.scores["diverged"][count] = ~finite.all(0)
        for name, score in scores.items():
            by_task = score.double().mean(3)
            self.scores[name][count] = by_task.masked_fill(diverged[..., None], self._loss.worst)

    def _sample_scores(self, keys: Tensor, targets: Tensor, rows: int) -> Tensor:
        """[copy, sample] for the first `rows` samples, with NaN where an output isn't finite."""
        copies = len(keys) * len(self.leg.candidates)
        one = self._features(keys[:1, :1])[0, 0]
        fitting = _SCORED_VALUES // one.numel() if one.ndim == 1 else _SCORED_IMAGES
        at_once = max(1, fitting // copies)
        scores = []
        for start in range(0, rows, at_once):
            piece = slice(start, min(start + at_once, rows))
            features = self._for_all_candidates(self._features(keys[:, piece]))
            outputs = self._learner.predict(features)
            score = self._loss.score(outputs, self._for_all_candidates(targets[:, piece]))
            scores.append(score.masked_fill(~outputs.abs().amax(2).isfinite(), torch.nan))
        return torch.cat(scores, 1)

    def state_dict(self) -> dict[str, Any]:
        return {"done": self._done, "learner": self._learner.state, "scores": self.scores}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._done, self.scores = state["done"], state["scores"]
        restore(self._learner.state, state["learner"])
