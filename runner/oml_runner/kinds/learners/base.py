"""The one interface through which meta-training and evaluation use a learner."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import TypeAdapter, ValidationError

from oml_runner.errors import suggest
from oml_runner.kinds.kind import Kind
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.own.signature import CANDIDATES
from oml_runner.kinds.section import Widened

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.evaluation.batching import Room
    from oml_runner.learning.online.copies import Copies
    from oml_runner.learning.online.schedules import Indices

State = Any
"""All that learning changes. It may grow. Lists, tuples and dicts of tensors are checkpointed."""


class Learner(Kind):
    """Learns many streams side by side: every tensor leads with the dimension of copies.

    A field that ends in `_candidates` is searched within the run, on the tuning streams.
    """

    needs_classes: ClassVar[bool] = False
    adapts_encoder: ClassVar[bool] = False
    """Whether it can train the layers after `frozen_layers`. Otherwise all must be frozen."""
    may_rule_out: ClassVar[bool] = True
    """Whether a logit of minus infinity rules a class out. Otherwise the stream has diverged."""
    differentiable: ClassVar[bool] = True
    """Whether pretraining can take gradients through it."""
    learns_step_by_step: ClassVar[bool] = True
    """Whether `learn` launches many small operations, and so gains from a CUDA graph."""

    @abstractmethod
    def start(self, copies: Copies) -> State:
        """The state before any sample."""

    @abstractmethod
    def learn(self, copies: Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        """The state after whole tasks. `state` may be changed in place.

        `inputs` are [copy, task, step, sample, feature], and `targets` [copy, task, step, sample].
        """

    @abstractmethod
    def predict(self, copies: Copies, state: State, inputs: Tensor) -> Tensor:
        """[copy, sample, output], from `inputs` [copy, sample, feature]."""

    def predict_after(
        self, copies: Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        """A whole episode. A learner may override this with a faster way to the same outputs."""
        state = self.learn(copies, self.start(copies), inputs, targets)
        return self.predict(copies, state, queries)

    def build_prior(self, features: int, outputs: int) -> nn.Module | None:
        """The learner's own parameters, which pretraining through it learns: `copies.prior`."""
        return None

    def save(self, state: State) -> object:
        """The state for a checkpoint. With None, a resumed run starts these streams again."""
        from oml_runner.learning.online.states import is_storable

        return state if is_storable(state) else None

    def restore(self, copies: Copies, state: State, saved: Any) -> State:
        """The state that `saved` holds. `state` is fresh from `start`."""
        from oml_runner.learning.online.states import on_device

        return on_device(saved, copies.device)

    @property
    def shuffled_passes(self) -> int:
        """How often it goes through the whole stream out of order. 0 if it follows the stream."""
        return 0

    def with_replay(self, steps: Indices, rng: np.random.Generator) -> Indices:
        """[step, sample]: the stream's samples that each step sees, with any earlier ones added."""
        return steps

    def copies_at_once(self, room: Room) -> int:
        return room.copies_of((room.features + 1) * room.outputs)

    def searched(self) -> dict[str, list[float]]:
        """The values to try of each searched setting, such as `{"lr": [0.03, 0.01]}`."""
        return {
            key.removesuffix(CANDIDATES): list(values)
            for key, values in self
            if key.endswith(CANDIDATES) and isinstance(values, list | tuple)
        }

    def candidates(self) -> list[dict[str, float]]:
        """Every combination of the searched settings, such as `{"lr": 0.03}`."""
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

    def check(self, run: RunConfig) -> Iterable[Mistake]:
        if self.needs_classes and not run.dataset.has_classes:
            yield Mistake.at("online.kind", f"{self.title} needs classes, and regression has none")
        for name, values in self.searched().items():
            if not values or any(type(value) not in (int, float) for value in values):
                yield Mistake(("online", name + CANDIDATES), "should list one number or more")
        has_own_prior = not self.build_prior.__module__.startswith("oml_runner.")
        if has_own_prior and not self._is_pretrained(run):
            yield from self._untrained_prior(run)

    def _is_pretrained(self, run: RunConfig) -> bool:
        learners = (value for _, value in run.pretrain if isinstance(value, Learner))
        return any(learner.code_identity == self.code_identity for learner in learners)

    def _untrained_prior(self, run: RunConfig) -> Iterable[Mistake]:
        from oml_runner.learning.randomness import seeded_globals

        with seeded_globals("trial"):
            prior = self.build_prior(run.features, run.stream_outputs)
        weights = () if prior is None else prior.named_parameters()
        if names := ", ".join(name for name, weight in weights if weight.requires_grad):
            yield Mistake.at(
                "online.kind",
                f"{self.title} would be scored with the starting values of {names}, which no "
                "pretraining has trained. Keep this arm `on` arms of the kind through_learner with "
                "the same learner, or give them requires_grad=False",
            )

    def check_widening(self, widen: Mapping[str, list[float]]) -> Iterable[Mistake]:
        for name, bounds in widen.items():
            if message := self._why_not_widened(name, bounds):
                yield Mistake(("evaluation", "widen", name), message)

    def _why_not_widened(self, name: str, bounds: list[float]) -> str | None:
        if name not in (searched := self.searched()):
            return f"{self.title} searches no such setting. {suggest(name, searched)}"
        if field := type(self).model_fields.get(name + CANDIDATES):
            try:
                TypeAdapter(field.rebuild_annotation()).validate_python(bounds)
            except ValidationError as error:
                return f"goes past what {name} may be: {error.errors()[0]['msg'].lower()}"
        return None

    def check_prior(self, run: RunConfig, trained: Self, outputs: int) -> Iterable[Mistake]:
        """Whether it can start from the prior that `trained` learned with so many outputs."""
        return ()

    def rehearsal(self) -> Self:
        cuts = {
            # The smallest rates are the least likely to diverge on an untrained network.
            name + CANDIDATES: type(getattr(self, name + CANDIDATES))(
                sorted(values)[:2] if name == "lr" else values[:1]
            )
            for name, values in self.searched().items()
        }
        return super().rehearsal().model_copy(update=cuts)
