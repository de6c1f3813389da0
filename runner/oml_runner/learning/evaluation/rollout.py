"""Take a batch of streams and candidates through a stream, one resumable piece at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oml_runner.errors import OwnCodeError
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.learners.base import Learner, State
from oml_runner.learning import devices
from oml_runner.learning.evaluation.allocations import bytes_per_sample
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.fast.head_sgd import CHUNK_ROWS
from oml_runner.learning.graphs.learning import GraphedLearning
from oml_runner.learning.graphs.step import weakly
from oml_runner.learning.independence import PROBE_SAMPLES, require_independent
from oml_runner.learning.online.copies import Copies
from oml_runner.learning.online.schedules import schedule
from oml_runner.learning.problems.interface import Stream
from oml_runner.learning.randomness import (
    Purpose,
    numpy_generator,
    seed_globals,
    seeded_globals,
    torch_generator,
)

_SCORED_VALUES = 2**22
"""Features or outputs that a CPU scores at once."""
_SCORING_BYTES = 2**24
"""The most that one prediction's tensors may add up to on a CPU. Gaps in the heap multiply it."""
_SCORED_IMAGES = 256
_PIECES_FOR_A_GRAPH = 24
"""Fewer wouldn't win back the time that a graph's checks take."""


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
        learner: Learner,
        protocol: Evaluation,
        seed: int,
        batch: StreamBatch,
        candidates: list[dict[str, float]],
        *,
        graphs: bool = True,
    ) -> None:
        """`candidates` are the settings of those that the batch numbers."""
        self.batch, self._candidates = batch, candidates
        self.scores: dict[str, dict[int, Tensor]] = {"test": {}, "train": {}, "diverged": {}}
        """By count: the score of each [candidate, stream, task], and `diverged` for each pair."""
        problem = representation.problem
        self._features = representation.features(protocol)
        draw_stream = problem.tuning_stream if batch.tuning else partial(problem.stream, "test")
        drawn_under, protocol = protocol, protocol.for_tuning() if batch.tuning else protocol
        self._learner, self._protocol, self._problem = learner, protocol, problem
        # A stream depends on nothing but its name, so every method and batch size gets the same.
        names = [
            (seed, "tuning" if batch.tuning else "report", batch.length, s) for s in batch.streams
        ]
        learned = batch.counts[-1]

        drawn = [draw_stream(batch.length, drawn_under, numpy_generator(*n)) for n in names]
        parts = [torch.stack(part)[:, :learned].flatten(1, 2) for part in zip(*drawn, strict=True)]
        self._features.prepare(Stream(*parts).test_keys)
        self._streams = Stream(*(part.to(problem.device) for part in parts))
        orders = [schedule(learner, protocol, learned, numpy_generator(*n, "order")) for n in names]
        self._schedule = torch.from_numpy(np.stack(orders)).to(problem.device)

        self._copies = self._describe_copies(representation, names)
        self._name = names[0]
        seed_globals(*self._name, "start")
        with torch.no_grad():
            self._state = learner.start(self._copies)
        self._tasks_per_count = max(1, learner.shuffled_passes)
        self._pieces = list(self._plan_pieces())
        self._done = 0
        lengths = Counter(piece.stop - piece.start for piece in self.learning_pieces)
        ((self._usual_tasks, repeats),) = lengths.most_common(1)
        self._graph: GraphedLearning | None = None
        worthwhile = learner.learns_step_by_step and repeats >= _PIECES_FOR_A_GRAPH
        if graphs and worthwhile and devices.uses_graphs(problem.device):
            learn, reseed = weakly(self._learn), weakly(self._reseed)
            self._graph = GraphedLearning(learner, self._copies, learn, reseed)

    def _describe_copies(self, representation: Representation, names: Sequence[Purpose]) -> Copies:
        network, protocol, problem = representation.network, self._protocol, self._problem
        outputs = protocol.stream_outputs(self.batch.length, classes=problem.has_classes)
        layers = representation.online_layers(protocol, outputs)
        candidates = self._candidates  # Through self, the function below would close a cycle.

        def starting_weights() -> list[Tensor]:
            heads = [
                representation.starting_head(protocol, outputs, torch_generator(*name, "head"))
                for name in names
            ]
            starts = [[*layers.encoder_weights, *head] for head in heads] * len(candidates)
            return [torch.stack(copies).contiguous() for copies in zip(*starts, strict=True)]

        prior = trained = network.prior_for(self._learner)
        if trained is None:
            with seeded_globals(*network.prior_purpose):
                prior = self._learner.build_prior(network.widths[0], outputs)
        return Copies(
            candidates=candidates,
            streams=names,
            features=network.widths[0],
            outputs=outputs,
            batch_size=self._schedule.shape[-1],
            criterion=problem.criterion,
            device=problem.device,
            dtype=representation.dtype,
            head=layers.head,
            starting_weights=starting_weights,
            prior=None if prior is None else prior.to(problem.device).eval(),
            trained_from=None if trained is None else network.prior_purpose,
        )

    @property
    def finished(self) -> bool:
        return self._done == len(self._pieces)

    @property
    def fraction_done(self) -> float:
        return self._done / len(self._pieces)

    @property
    def learning_pieces(self) -> list[slice]:
        return [piece for piece in self._pieces if isinstance(piece, slice)]

    @property
    def settled(self) -> bool:
        """Whether the pieces from here on all take the same path."""
        return self._graph is None or self._graph.step.settled

    @property
    def holds_graph(self) -> bool:
        return self._graph is not None and self._graph.step.replays

    def _plan_pieces(self) -> Iterator[slice | int]:
        """Slices of tasks to learn, and between them the counts to score."""
        tasks_at_once = max(1, CHUNK_ROWS // self._schedule[0, 0].numel())
        start = 0
        for count in self.batch.counts:
            end = count // self._protocol.classes_per_task * self._tasks_per_count
            for first in range(start, end, tasks_at_once):
                yield slice(first, min(first + tasks_at_once, end))
            yield count
            start = end

    def step(self) -> None:
        piece = self._pieces[self._done]
        self._reseed()
        if isinstance(piece, slice):
            self.learn(piece)
        else:
            self.score(piece)
        self._done += 1
        if self._graph and self.finished:
            self._graph.step.release()

    def _reseed(self) -> None:
        seed_globals(*self._name, "piece", self._done)

    def _for_all_candidates(self, tensor: Tensor) -> Tensor:
        return tensor.expand(len(self.batch.candidates), *tensor.shape).flatten(0, 1)

    @torch.no_grad()
    def learn(self, tasks: slice) -> None:
        rows = self._schedule[:, tasks]
        streams = torch.arange(len(rows), device=rows.device).view(-1, 1, 1, 1)
        features = self._features(self._streams.train_keys[streams, rows])
        targets = self._streams.train_targets[streams, rows]
        learn = self._graph if self._graph and rows.shape[1] == self._usual_tasks else self._learn
        self._state = learn(self._state, features, targets)

    def _learn(self, state: State, features: Tensor, targets: Tensor) -> State:
        tasks = map(self._for_all_candidates, (features, targets))
        if (state := self._learner.learn(self._copies, state, *tasks)) is None:
            raise OwnCodeError(f"{self._learner.title}: learn should return the state")
        return state

    @torch.no_grad()
    def score(self, count: int) -> None:
        streams, protocol = self._streams, self._protocol
        if self.batch.tuning:
            wanted = ["train" if protocol.tune_on == "train_images" else "test"]
        else:
            wanted = ["test", "train"] if self._problem.has_classes else ["test"]
        samples = {
            "test": (streams.test_keys, streams.test_targets, count * protocol.test_samples),
            "train": (streams.train_keys, streams.train_targets, count * protocol.train_samples),
        }
        shape = (
            len(self.batch.candidates),
            len(self.batch.streams),
            count // protocol.classes_per_task,
        )
        if self._learner.definition and count == self.batch.counts[0]:
            self._require_independent(samples[wanted[0]][0][:, : samples[wanted[0]][2]])
        at_once = self._samples_at_once(samples[wanted[0]][0])
        scores = {
            name: self._sample_scores(*samples[name], at_once).view(*shape, -1) for name in wanted
        }
        finite = torch.stack([score.isfinite().flatten(2).all(2) for score in scores.values()])
        diverged = self.scores["diverged"][count] = ~finite.all(0)
        for name, score in scores.items():
            by_task = score.double().mean(3)
            self.scores[name][count] = by_task.masked_fill(
                diverged[..., None], self._problem.criterion.worst
            )

    def _require_independent(self, keys: Tensor) -> None:
        keys = keys[:, :: max(1, keys.shape[1] // PROBE_SAMPLES)][:, :PROBE_SAMPLES]
        if keys.shape[1] > 1:
            require_independent(
                f"{self._learner.title}: predict",
                lambda samples: self._predict(samples.transpose(0, 1).contiguous()).transpose(0, 1),
                self._for_all_candidates(self._features(keys)).transpose(0, 1),
            )

    def _samples_at_once(self, keys: Tensor) -> int:
        """How many samples of each stream one prediction gets, which bounds its memory."""
        one = self._for_all_candidates(self._features(keys[:, :1]))
        widest = max(one.shape[2], self._copies.outputs)
        fitting = _SCORED_VALUES // widest if one.ndim == 3 else _SCORED_IMAGES
        # A learner may hold far more for a sample, such as its distance to every stored one.
        with seeded_globals("memory"):
            needed = bytes_per_sample(self._predict, one)
        scale = devices.batch_scale(one.device)
        return max(1, min(scale * fitting // len(one), scale * _SCORING_BYTES // needed))

    def _sample_scores(self, keys: Tensor, targets: Tensor, rows: int, at_once: int) -> Tensor:
        """[copy, sample] for the first `rows` samples, with NaN where an output isn't finite."""
        scores = []
        for start in range(0, rows, at_once):
            piece = slice(start, min(start + at_once, rows))
            features = self._for_all_candidates(self._features(keys[:, piece]))
            outputs = self._predict(features)
            score = self._problem.criterion.score(
                outputs, self._for_all_candidates(targets[:, piece])
            )
            largest = (outputs if self._learner.may_rule_out else outputs.abs()).amax(2)
            scores.append(score.masked_fill(~largest.isfinite(), torch.nan))
        return torch.cat(scores, 1)

    def _predict(self, features: Tensor) -> Tensor:
        outputs = self._learner.predict(self._copies, self._state, features)
        wanted = [*features.shape[:2], self._copies.outputs]
        found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != wanted:
            raise OwnCodeError(
                f"{self._learner.title}: predict should return a tensor [copy, sample, output], "
                f"here {wanted}, but returns {found}"
            )
        return outputs

    def state_dict(self) -> dict[str, Any] | None:
        """None if the learner's state can't be saved."""
        if (saved := self._learner.save(self._state)) is None:
            return None
        revision = self._learner.revision
        return {"done": self._done, "learner": saved, "revision": revision, "scores": self.scores}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("revision", 1) != self._learner.revision:
            return  # Another revision's state may mean something else, so the streams start again.
        self._done, self.scores = state["done"], state["scores"]
        self._state = self._learner.restore(self._copies, self._state, state["learner"])
