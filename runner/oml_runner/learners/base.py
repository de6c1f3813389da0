"""The one interface through which meta-training and evaluation use a learner."""

from __future__ import annotations

import inspect
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self, get_args

from pydantic import TypeAdapter, ValidationError

from oml_runner import nn
from oml_runner.core.errors import suggest
from oml_runner.core.kind import Facts, Kind
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.signature import CANDIDATES
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.settings import Widened
from oml_runner.datasets.problem import Numbers
from oml_runner.io.toml_file import as_toml
from oml_runner.scenarios.base import Phase, Scenario
from oml_runner.scenarios.protocol import Evaluation

MAX_CANDIDATES = 10_000

State = Any
"""All that learning changes. It may grow. Lists, tuples and dicts of tensors are checkpointed."""

Pair = tuple["Tensor", "Tensor"]


class Shown(NamedTuple):
    """All that a learner was given along one stream."""

    distinct: int
    samples: int
    """The stream's own, once for each epoch."""
    replayed: int
    steps: int
    first_task_steps: int


class Guidance(NamedTuple):
    """What pretraining can tell a learner beyond the episode. Each part costs time to give."""

    step: Callable[[], int]
    query_tasks: Callable[[], Tensor]
    """It gives [copy, query]: the place of each query's task in the episode."""


class Learner(Kind):
    """It learns many streams side by side: every tensor leads with the dimension of copies.

    A field that ends in `_candidates` is searched within the run, on the tuning streams.
    """

    needs_classes: ClassVar[bool] = False
    needs_meta_training: ClassVar[bool] = False
    """Whether it is of no use until pretraining has gone through it."""
    may_rule_out: ClassVar[bool] = True
    """Whether a logit of minus infinity rules a class out. Otherwise the stream has diverged."""
    differentiable: ClassVar[bool] = True
    """Whether pretraining can take gradients through it."""
    learns_step_by_step: ClassVar[bool] = True
    """Whether `learn` launches many small operations, and so gains from a CUDA graph."""
    lesson_samples: ClassVar[int] = 0
    """Short tasks are joined into calls of `learn` with so many samples, if that's above the usual.
    It numbers a checkpoint's events, so a change needs a new `revision`."""

    kind: str

    @abstractmethod
    def start(self, copies: nn.Copies) -> State:
        """Return the state before any sample."""

    @abstractmethod
    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        """Return the state after these steps. `state` may be changed in place.

        `inputs` are [copy, task, step, sample, feature], and `targets` [copy, task, step, sample].
        In regression with several outputs, `targets` end in a dimension [output].
        """

    def end_task(self, copies: nn.Copies, state: State, samples: Iterable[Pair]) -> State:
        """Return the state after a task's last epoch.

        `samples` yields the task's inputs [copy, sample, ...] and targets again, part by part.
        """
        return state

    def before_scoring(self, copies: nn.Copies, state: State) -> State:
        """Return the state, after any work that only an evaluation's predictions need."""
        return state

    @abstractmethod
    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        """Return the outputs [copy, sample, output] for `inputs` [copy, sample, feature]."""

    def predict_after(
        self, copies: nn.Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        """Learn a whole episode, and predict. An override may take a faster way there."""
        state = self.learn(copies, self.start(copies), inputs, targets)
        return self.predict(copies, state, queries)

    def predict_in_training(
        self,
        copies: nn.Copies,
        inputs: Tensor,
        targets: Tensor,
        queries: Tensor,
        guidance: Guidance,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return what `predict_after` does, and any further terms of the loss by their names."""
        return self.predict_after(copies, inputs, targets, queries), {}

    def build_prior(self, features: int, outputs: int) -> torch.nn.Module | None:
        """Build the parameters that pretraining through it learns. They become `copies.prior`."""
        return None

    def prior_to_train(
        self, features: int, outputs: int, *, has_classes: bool
    ) -> torch.nn.Module | None:
        """Build the prior for a pretraining, which also knows what the targets are."""
        return self.build_prior(features, outputs)

    def save(self, state: State) -> object:
        """Return the state for a checkpoint, or None to start these streams again on resuming."""

        return state if nn.is_storable(state) else None

    def restore(self, copies: nn.Copies, state: State, saved: Any) -> State:
        """Return the state that `saved` holds. `state` is fresh from `start`."""

        return nn.on_device(saved, copies.device)

    @property
    def adapts_encoder(self) -> bool:
        """Whether it can train the layers after `frozen_layers`. Otherwise all must be frozen."""
        return False

    @property
    def trains_itself(self) -> bool:
        """Whether it takes those layers as a module, and runs its own optimiser on them."""
        return False

    @property
    def ends_tasks(self) -> bool:
        """Whether it does anything when a task ends."""
        return type(self).end_task is not Learner.end_task

    @property
    def needs_whole_tasks(self) -> bool:
        """Whether the end of a call of `learn` is its only sign that a task has ended."""
        return self.definition is not None and not self.ends_tasks

    def task_parameter(self, phase: Phase) -> inspect.Parameter | None:
        """Return the parameter by which `learn` or `predict` asks for each sample's task."""
        return inspect.signature(getattr(self, phase)).parameters.get("task")

    @property
    def shuffled_passes(self) -> int:
        """How often it goes through the whole stream out of order. 0 if it follows the stream."""
        return 0

    def start_reservoir(self, rng: np.random.Generator, task_starts: Sequence[int]) -> nn.Reservoir:
        """Return what `with_replay` draws one stream's earlier samples from."""
        return nn.Reservoir(rng)

    def with_replay(self, steps: Numbers, reservoir: nn.Reservoir) -> nn.Replayed:
        """Add earlier samples to `steps` [step, sample]. Any slots arrive in `learn`."""
        return nn.Replayed(steps)

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        """Return `budget.copies_of(n)` for a state of n numbers. The default is a linear head's."""
        return budget.copies_of((budget.features + 1) * budget.outputs)

    def parameter_count(self, copies: nn.Copies, state: State) -> int:
        """Return how many weights one copy predicts with, beside the frozen layers'."""
        return sum(weight.numel() for weight in copies.prior.parameters()) if copies.prior else 0

    def state_bytes(self, copies: nn.Copies, state: State) -> int:
        """Return the size of all that one copy keeps, but for the samples of its reservoir."""
        saved = self.save(state)
        own = nn.costs.bytes_in(state if saved is None else saved)
        return own // copies.count + nn.costs.bytes_in(copies.prior)

    def samples_stepped_on(self, shown: Shown) -> int:
        """Return how many samples its updates along a stream have taken in."""
        return shown.samples + shown.replayed

    def searched(self) -> dict[str, list[float]]:
        """Return the values to try of each searched setting, such as `{"lr": [0.03, 0.01]}`."""
        return {
            key.removesuffix(CANDIDATES): list(values)
            for key, values in self
            if key.endswith(CANDIDATES) and isinstance(values, list | tuple)
        }

    def candidates(self) -> list[dict[str, float]]:
        """Return every combination of the searched settings, such as `{"lr": 0.03}`."""
        searched = self.searched()
        return [dict(zip(searched, c, strict=True)) for c in itertools.product(*searched.values())]

    def default_widening(self) -> dict[str, list[float]]:
        """Return the bounds of each list of candidates that the spec has left at its default."""
        return {
            key.removesuffix(CANDIDATES): [mark.low, mark.high]
            for key, field in type(self).model_fields.items()
            for mark in field.metadata
            if isinstance(mark, Widened) and not self.is_chosen(key)
        }

    def check(self, run: Facts) -> Iterable[Mistake]:
        if self.needs_classes and not run.has_classes:
            yield Mistake.at("online.kind", f"{self.title} needs classes, and regression has none")
        for name, values in self.searched().items():
            if not values or any(type(value) not in (int, float) for value in values):
                yield Mistake(("online", name + CANDIDATES), "should list one number or more")

    def check_protocol(self, protocol: Evaluation) -> Iterable[Mistake]:
        yield from self.check_scenario(protocol.scenario)
        for name, bounds in protocol.widen.items():
            if message := self._why_not_widened(name, bounds):
                yield Mistake(("evaluation", "widen", name), message)
        if protocol.score_every and self.needs_whole_tasks:
            why = f"{self.title} learns whole tasks, so it can't be scored within one"
            yield Mistake.at("evaluation.score_every", f"{why}. Give it a method end_task")

    def check_scenario(self, scenario: Scenario) -> Iterable[Mistake]:
        """Yield why it can't run under this scenario."""
        for phase in get_args(Phase):
            asked = self.task_parameter(phase)
            if asked and asked.default is asked.empty and not scenario.tells_task_in(phase):
                why = f"{self.title} needs `task` in {phase}, which {scenario.title} doesn't tell"
                yield Mistake.at("online.kind", f"{why}. Give that parameter a default")

    def check_trained(self, run: Facts) -> Iterable[Mistake]:
        """Yield any parameter that pretraining through this learner would leave untrained."""
        return ()

    def check_untrained(self, run: Facts) -> Iterable[Mistake]:
        """Yield any parameter that only pretraining through this learner could have trained."""
        if self.needs_meta_training:
            why = f"{self.title} has weights that only pretraining through it can train"
            fix = (
                f"Keep this arm `on` arms of the kind through_learner with the learner {self.kind}"
            )
            yield Mistake.at("online.kind", f"{why}. {fix}")
        if self.build_prior.__module__.startswith("oml_runner."):
            return

        with seeded_globals("trial"):
            prior = self.build_prior(run.features, run.outputs)
        weights = () if prior is None else prior.named_parameters()
        if names := ", ".join(name for name, weight in weights if weight.requires_grad):
            yield Mistake.at(
                "online.kind",
                f"{self.title} would be scored with the starting values of {names}, which no "
                "pretraining has trained. Keep this arm `on` arms of the kind through_learner with "
                "the same learner, or give them requires_grad=False",
            )

    def _why_not_widened(self, name: str, bounds: list[float]) -> str | None:
        if name not in (searched := self.searched()):
            return f"{self.title} searches no such setting. {suggest(name, searched)}"
        if field := type(self).model_fields.get(name + CANDIDATES):
            try:
                TypeAdapter(field.rebuild_annotation()).validate_python(bounds)
            except ValidationError as error:
                return f"goes past what {name} may be: {error.errors()[0]['msg'].lower()}"
        return None

    def check_prior(self, run: Facts, trained: Self, outputs: int) -> Iterable[Mistake]:
        """Yield why it can't start from the prior that `trained` learned with so many outputs."""
        return ()

    def _differing_from(self, trained: Self, keys: Iterable[str]) -> Iterator[Mistake]:
        for key in keys:
            if getattr(self, key) != (value := getattr(trained, key)):
                wanted = "left out" if value is None else as_toml(value)
                why = f"must be {wanted}, as in the {self.kind} that pretraining used"
                yield Mistake(("online", key), why)

    def for_smoke_test(self) -> Self:
        cuts = {
            # The smallest rates are the least likely to diverge on an untrained network.
            name + CANDIDATES: type(getattr(self, name + CANDIDATES))(
                sorted(values)[:2] if name == "lr" else values[:1]
            )
            for name, values in self.searched().items()
        }
        return super().for_smoke_test().model_copy(update=cuts)
