"""Meta-training's episodes: a support set that is learned, and a query set that scores it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from oml_runner import nn
from oml_runner.core.errors import InputError, OwnCodeError
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Added, ClassesOnly, Count, Natural
from oml_runner.datasets.base import Dataset, TrainingPool
from oml_runner.datasets.problem import Batch, Episode, Problem
from oml_runner.layers.model import Model
from oml_runner.methods import inner_rate
from oml_runner.methods.step import Step
from oml_runner.methods.trained import UNIT_LOGITS, TrainedMethod

Reset = Literal["none", "rows", "output_layer", "zero"]

_FEWEST_SAMPLES = 10


class InnerSgd(NamedTuple):
    """The keys of an inner loop of SGD that also act outside of the method's `loss`."""

    lr: float
    lr_limit: float
    reset: Reset | None = None
    """None if the method has no such key."""
    adapts: Callable[[str], bool] = lambda name: name.startswith("head.")
    """It tells by a parameter's name whether the inner loop changes it."""


class EpisodicMethod(TrainedMethod):
    """Each step draws a few tasks: their support samples task by task, and then the queries."""

    smoke_limits: ClassVar = {"episodes_per_step": 2, "tasks": 10, "remember": 8}
    size_key: ClassVar = "shots"
    output_per_function: ClassVar = False
    takes_many_episodes: ClassVar[bool] = False
    """Whether its `loss` reads `all_episodes`, and so can take more than one a step."""

    episodes_per_step: Annotated[Count, Added(1)] = 1
    """Episodes that are learned side by side in each step. The loss is their mean."""
    tasks: Count = 3
    """Classes or functions in a trajectory."""
    shots: Count = 5
    """Samples of each class or function in the trajectory."""
    queries: Count = 5
    """Samples of each in the query batch."""
    query_from: Literal["unseen", "trajectory", "both"] = "unseen"
    """Whether those are fresh, the trajectory's own, or fresh and joined by all the trajectory."""
    remember: Annotated[Natural, ClassesOnly] = 0
    """Further query images, one each of classes outside the trajectory."""
    halves: Annotated[bool, ClassesOnly] = False
    """Draw trajectories from the first half of the classes, and `remember` from the second."""
    neighbours: Annotated[Count, Added(1), ClassesOnly] = 1
    """Draw a trajectory's classes in runs of so many consecutive ones. In Omniglot those mostly
    share an alphabet, and so are hard to tell apart."""

    @property
    def _inner_sgd(self) -> InnerSgd | None:
        """A method with an inner loop of SGD gives it here, for its resets and its rate's limit."""
        return None

    @property
    def _head_reset(self) -> Reset | None:
        return self._inner_sgd.reset if self._inner_sgd else None

    @property
    def shots_at_once(self) -> int:
        """The number of support samples in each inner step, where they come in order."""
        return 1

    @property
    def relabels(self) -> bool:
        """Whether an episode's classes are numbered from 0, instead of as in the training split."""
        return self._inner_sgd is None or self._head_reset == "zero"

    @property
    def trains_one_head(self) -> bool:
        return self._head_reset is not None or self.has_own_prepare

    @property
    def unseen_queries(self) -> int:
        """The samples of each task that an episode needs beyond its trajectory."""
        return 0 if self.query_from == "trajectory" else self.queries

    @property
    def samples_per_step(self) -> int:
        each = self.tasks * (self.shots + self.unseen_queries) + self.remember
        return self.episodes_per_step * each

    @property
    def distinct_tasks(self) -> int:
        return self.tasks

    def head_outputs(self, classes: int) -> int:
        return min(classes, self.tasks) if self.relabels else classes

    def prepare(self, network: nn.Network) -> None:
        if self._head_reset == "zero":
            for weight in network.output_layer.parameters():
                weight.requires_grad_(False).zero_()

    def sample(self, problem: Problem, generator: torch.Generator) -> Batch:
        return problem.episodes(self, generator)

    def before_loss(self, step: Step) -> None:
        """Forget the trajectory's classes, in the meta-parameters themselves as the authors do."""
        network = step.network
        if self._head_reset == "output_layer":
            layer = network.output_layer
            nn.draw(layer.weight, layer.bias, network.init, step.generator)
        elif self._head_reset == "rows":
            network.zap(step.sample.targets[: self.tasks * self.shots : self.shots], step.generator)

    def episode(self, step: Step) -> Episode:
        """Return the features and targets of a step's only episode, as [sample, ...]."""
        features, targets = self.split(step.features), self.split(step.sample.targets)
        return Episode(*map(Batch, features, targets))

    def all_episodes(self, step: Step) -> Episode:
        """Return the features and targets of all the step's episodes, as [episode, sample, ...]."""
        features, targets = self._split_each(step.features), self._split_each(step.sample.targets)
        return Episode(*map(Batch, features, targets))

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the support part and the query part of the rows of a step's only episode."""
        if self.episodes_per_step > 1:
            found = f"reads one episode, but episodes_per_step is {self.episodes_per_step}"
            raise OwnCodeError(f"{self.title} {found}. Use all_episodes(step), or set that to 1")
        support, query = self._split_each(rows)
        return support.squeeze(0), query.squeeze(0)

    def _split_each(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.unflatten(rows, 0, (self.episodes_per_step, -1))
        length = self.tasks * self.shots
        support, query = rows.split_with_sizes([length, rows.shape[1] - length], 1)
        if self.query_from == "trajectory":
            by_task = torch.unflatten(support, 1, (self.tasks, self.shots))
            query = torch.cat([query, by_task[:, :, : self.queries].flatten(1, 2)], 1)
        elif self.query_from == "both":
            query = torch.cat([query, support], 1)
        return support, query

    def in_steps(self, rows: Tensor, dim: int = 0) -> Tensor:
        """Divide the support set's samples, which lie along `dim`, into [inner step, sample]."""
        return torch.unflatten(rows, dim, (-1, self.shots_at_once))

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        if not dataset.has_classes:
            # One label tells a class, but it takes many points to tell a function.
            method = method.with_episode(tasks=10, shots=16, queries=8)
        inner = self._inner_sgd
        if inner and not self.is_chosen("inner_lr"):
            # Above 1, SGD on a squared error diverges. A logit has much further to go.
            # The mean over several outputs shrinks each one's gradient, as far as they move apart.
            apart = min([dataset.target_size or 1, *model.head_widths])
            method = method.with_defaults(inner_lr_limit=5.0 if dataset.has_classes else apart / 4)
        if not (inner and inner.reset and dataset.has_classes):
            return method
        # Without a reset the head memorises the training classes, and the inner loop does nothing.
        needs_every_class = self.remember or self.tasks == 1 or model.outputs != "classes"
        method = method.with_defaults(reset="rows" if needs_every_class else "zero")
        if model.unit_length and method.relabels:
            # Such features can't grow until the logits are sharp enough.
            return method.with_defaults(logit_scale=float(f"{UNIT_LOGITS / inner.lr:.1g}"))
        return method

    def fitted_to(self, pool: TrainingPool) -> Self:
        classes = pool.real_classes // (2 if self.halves else 1) * pool.symmetries
        tasks = min(self.tasks, classes - (0 if self.halves else self.remember))
        tasks = max(tasks, min(self.tasks, 2))  # One class alone has nothing to be told from.
        shots, queries = self.shots, self.queries
        share = pool.smallest_class / (shots + self.unseen_queries)
        # A tiny class is more likely a slip, which the check of the data then names.
        if share < 1 and pool.smallest_class >= _FEWEST_SAMPLES:
            shots, queries = int(shots * share), int(queries * share)
        return self.with_episode(tasks=tasks, shots=shots, queries=queries)

    def with_episode(self, *, tasks: int, shots: int, queries: int) -> Self:
        """Return the method with about these sizes as defaults, to fit the keys that are set."""
        tasks, shots = _multiple(tasks, self.neighbours), _multiple(shots, self.shots_at_once)
        method = self.with_defaults(tasks=tasks, shots=shots, queries=max(queries, 1))
        if self.query_from != "trajectory" or method.queries <= method.shots:
            return method
        method = method.with_defaults(queries=method.shots)
        batches = math.ceil(method.queries / self.shots_at_once)
        return method.with_defaults(shots=batches * self.shots_at_once)

    def ready_for(self, network: nn.Network, problem: Problem) -> Self:
        if self._head_reset == "zero" and not any(w.requires_grad for w in network.parameters()):
            why = 'reset = "zero" keeps the output layer at zero, and all else is frozen'
            raise InputError(f'{self.title} would train nothing: {why}. Set reset = "none"')
        if not ((inner := self._inner_sgd) and inner.lr_limit):
            return self
        rate = inner_rate.limited_rate(inner.lr, inner.lr_limit, network, problem, inner.adapts)
        return self._changed({"inner_lr": rate, "inner_lr_limit": 0.0})

    def advice_on_divergence(self, *, at_once: bool) -> str:
        if not self._inner_sgd:
            return super().advice_on_divergence(at_once=at_once)
        inner = f"Lower the arm's inner_lr, which is {self._inner_sgd.lr:g}"
        return f"{inner}." if at_once else f"{inner}, or its lr, which is {self.lr:g}."

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if self.query_from == "trajectory" and self.queries > self.shots:
            yield Mistake.at("pretrain.queries", f"the trajectory has only {self.shots} shots")
        if self.relabels and self.tasks == 1 and run.has_classes:
            why = "only its classes have outputs, so with one the loss is always 0"
            yield Mistake.at("pretrain.tasks", f"an episode needs two classes or more: {why}")
        if self.tasks % self.neighbours:
            yield Mistake.at("pretrain.neighbours", f"must divide tasks, which is {self.tasks}")
        if self.neighbours > 1 and (self.halves or self.remember):
            yield Mistake.at("pretrain.neighbours", "must be 1 with halves or remember")
        if self.relabels and self.remember:
            why = 'only the trajectory\'s classes have outputs, as with reset = "zero"'
            yield Mistake.at("pretrain.remember", f"must be 0 where {why}")
        if self.shots % self.shots_at_once:
            message = f"must divide shots, which is {self.shots}"
            yield Mistake.at("pretrain.inner_batch_size", message)
        if self._head_reset == "rows" and not run.has_classes:
            message = 'regression has no rows of classes: use "output_layer" or "none"'
            yield Mistake.at("pretrain.reset", message)
        if self.episodes_per_step > 1 and (reason := self._why_one_episode()):
            yield Mistake.at("pretrain.episodes_per_step", f"must be 1, because {reason}")

    def _why_one_episode(self) -> str | None:
        if not self.takes_many_episodes:
            fix = "Let it read all_episodes(step), and set takes_many_episodes = True"
            return f"the loss of {self.title} takes a single episode. {fix}"
        if self._head_reset == "rows":
            why = "redraws rows of the start that all episodes share"
            return f'reset = "rows" {why}, so each would erase classes of the others'
        return None

    def check_pool(self, pool: TrainingPool, samples_noun: str) -> Iterator[Mistake]:
        if (samples := self.shots + self.unseen_queries) > pool.smallest_class:
            needs = f"needs {samples} {samples_noun} with the queries"
            found = f"the smallest training class gives {pool.smallest_class}"
            found += f": {pool.smallest_name!r}" if pool.smallest_name else ""
            yield Mistake.at("pretrain.shots", f"{needs}, but {found}")
        classes = pool.real_classes * pool.symmetries
        to_learn = pool.real_classes // 2 * pool.symmetries if self.halves else classes
        to_remember = classes - (to_learn if self.halves else self.tasks)
        if self.tasks > to_learn:
            yield Mistake.at("pretrain.tasks", f"there are only {to_learn} classes to draw from")
        elif self.remember > to_remember:
            yield Mistake.at("pretrain.remember", f"there are only {to_remember} other classes")

    def for_smoke_test(self) -> Self:
        cut = super().for_smoke_test()
        return cut._changed({"neighbours": math.gcd(cut.neighbours, cut.tasks)})


def _multiple(most: int, step: int) -> int:
    """Return the largest multiple of `step` up to `most`, and at least `step`."""
    return max(most // step, 1) * step
