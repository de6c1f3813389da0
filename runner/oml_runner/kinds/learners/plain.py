"""A user's `nn.Module` with `learn` and `predict`, as a learner. It takes one stream at a time."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Self

from oml_runner.errors import OwnCodeError
from oml_runner.kinds.learners.base import Learner
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.own.frames import calling_own_code
from oml_runner.kinds.own.plain import PlainKind, is_module_class
from oml_runner.kinds.own.signature import CANDIDATES, Signature

if TYPE_CHECKING:
    from torch import Tensor, nn

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.evaluation.batching import Room
    from oml_runner.learning.online.copies import Copies
    from oml_runner.learning.online.own_module import OwnModule

_METHODS = {"learn": ("inputs", "targets"), "predict": ("inputs",)}
_TRIAL_QUERIES = 7
_MOST_TRIAL_STEPS = 3000


class PlainLearner(PlainKind, Learner, extra="allow"):
    positional: ClassVar = ("features", "outputs")
    searchable: ClassVar = True

    @classmethod
    def accepts(cls, value: Any) -> bool:
        return is_module_class(value)

    @classmethod
    def signature(cls) -> Signature:
        for name, arguments in _METHODS.items():
            try:
                inspect.signature(getattr(cls.definition.value, name)).bind("self", *arguments)
            except (AttributeError, TypeError) as error:
                wanted = f"{name}(self, {', '.join(arguments)})"
                raise OwnCodeError(f"{cls.definition.title} has no method {wanted}") from error
        return super().signature()

    def searched(self) -> dict[str, list[float]]:
        signature = self.signature()
        lists = {key: value for key, value in self.settings.items() if signature.is_searched(key)}
        return {key.removesuffix(CANDIDATES): values for key, values in sorted(lists.items())}

    def copies_at_once(self, room: Room) -> int:
        return 1

    def build_prior(self, features: int, outputs: int) -> nn.Module:
        module: nn.Module = self.call(features, outputs, **self.candidates()[0])
        return module

    def start(self, copies: Copies) -> OwnModule:
        from oml_runner.learning.online.own_module import OwnModule

        (searched,) = copies.candidates
        return OwnModule.start(
            copies, lambda: self.call(copies.features, copies.outputs, **searched), self.title
        )

    def learn(self, copies: Copies, state: OwnModule, inputs: Tensor, targets: Tensor) -> OwnModule:
        state.learn(inputs[0].flatten(0, 1), targets[0].flatten(0, 1))
        return state

    def predict(self, copies: Copies, state: OwnModule, inputs: Tensor) -> Tensor:
        return state.predict(inputs[0])[None]

    def save(self, state: OwnModule) -> object:
        return state.checkpoint()

    def restore(self, copies: Copies, state: OwnModule, saved: Any) -> OwnModule:
        state.load(saved)
        return state

    def check(self, run: RunConfig) -> Iterator[Mistake]:
        if mistakes := list(super().check(run)):
            yield from mistakes
            return
        sizes = (run.features, run.stream_outputs, run.evaluation.batch_size)
        classes = run.dataset.has_classes
        try:
            self.once((*sizes, classes), lambda: self._try_out(*sizes, classes=classes))
            steps = run.evaluation.learned[-1] * run.evaluation.train_samples // sizes[2]
            self.require_trained(*sizes, steps, classes=classes, prior=self._is_pretrained(run))
        except OwnCodeError as error:
            yield Mistake.at("online.kind", str(error))

    def require_trained(
        self, features: int, outputs: int, batch: int, steps: int, *, classes: bool, prior: bool
    ) -> None:
        """Refuse trainable parameters that nothing trains. `prior` says that pretraining tries."""
        sizes = (features, outputs, batch, min(steps, _MOST_TRIAL_STEPS), classes, prior)
        if not (idle := self.once(("idle", sizes), lambda: self._idle_parameters(*sizes))):
            return
        cause = (
            "no gradient reaches them in pretraining"
            if prior
            else "learn never changes them, and no pretraining has trained them. Keep this arm "
            "`on` arms of the kind through_learner with the same learner"
        )
        raise OwnCodeError(
            f"{self.title} would be scored with the starting values of {', '.join(idle)}: {cause}. "
            "If they are meant to stay as they start, give them requires_grad=False"
        )

    def _idle_parameters(
        self, features: int, outputs: int, batch: int, steps: int, classes: bool, prior: bool
    ) -> list[str]:
        """Name the parameters that no candidate trains on made-up data."""
        from oml_runner.learning import made_up
        from oml_runner.learning.online.own_module import OwnModule
        from oml_runner.learning.randomness import seeded_globals

        idle: list[str] | None = None
        with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
            for searched in self.candidates():
                module = self.call(features, outputs, **searched)
                trial = OwnModule(module, outputs, self.title, in_pretraining=prior)
                stream = (
                    made_up.batches(1, batch, features, outputs if classes else None)
                    for _ in range(steps)
                )
                try:
                    found = (trial.without_gradient if prior else trial.never_changed)(stream)
                except (Exception, SystemExit):  # As in `_try_out`, the run shows a real one.
                    return []
                if not (idle := [name for name in found if idle is None or name in idle]):
                    break
        return idle or []

    def _try_out(self, features: int, outputs: int, batch: int, *, classes: bool) -> None:
        """Build it for each candidate, and look at the shape of one prediction."""
        import torch

        from oml_runner.learning.online.own_module import OwnModule
        from oml_runner.learning.randomness import seeded_globals

        with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
            for searched in self.candidates():
                module = self.call(features, outputs, **searched)
            trial = OwnModule(module, outputs, self.title)
            targets = torch.zeros(1, batch, dtype=torch.int64 if classes else None)
            predictions = None
            # Made-up data may be to blame for an exception here. If not, the run shows it.
            with suppress(Exception, SystemExit):
                trial.learn(torch.rand(1, batch, features), targets)
                with torch.no_grad():
                    predictions = [module.eval().predict(torch.rand(_TRIAL_QUERIES, features))]
            for prediction in predictions or ():
                trial.checked(prediction, _TRIAL_QUERIES)

    def check_prior(self, run: RunConfig, trained: Self, outputs: int) -> Iterator[Mistake]:
        from oml_runner.learning.online.own_module import require_same_parameters
        from oml_runner.learning.randomness import seeded_globals

        def compare() -> None:
            with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
                prior = trained.build_prior(run.features, outputs)
                for searched in self.candidates():
                    module = self.call(run.features, run.stream_outputs, **searched)
                    require_same_parameters(module, prior, self.title)

        try:
            self.once((repr(trained), outputs, run.features, run.stream_outputs), compare)
        except OwnCodeError as error:
            yield Mistake.at("online.kind", str(error))
