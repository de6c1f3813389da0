"""A user's `nn.Module` with `learn` and `predict`, as a learner. It takes one stream at a time."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Self

from oml_runner import nn
from oml_runner.core.errors import OwnCodeError
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.own.signature import CANDIDATES, Signature
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.wrapping import WrappedKind, is_module_class
from oml_runner.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor


_METHODS = {"learn": ("inputs", "targets"), "predict": ("inputs",)}
_TRIAL_QUERIES = 7
_MOST_TRIAL_STEPS = 3000


class ModuleLearner(WrappedKind, Learner, extra="allow"):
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

    @property
    def needs_whole_tasks(self) -> bool:
        return False

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        return 1

    def build_prior(self, features: int, outputs: int) -> torch.nn.Module:
        module: torch.nn.Module = self.call(features, outputs, **self.candidates()[0])
        return module

    def start(self, copies: nn.Copies) -> nn.UserModule:

        (searched,) = copies.candidates
        return nn.UserModule.start(
            copies, lambda: self.call(copies.features, copies.outputs, **searched), self.title
        )

    def learn(
        self, copies: nn.Copies, state: nn.UserModule, inputs: Tensor, targets: Tensor
    ) -> nn.UserModule:
        state.learn(inputs[0].flatten(0, 1), targets[0].flatten(0, 1))
        return state

    def predict(self, copies: nn.Copies, state: nn.UserModule, inputs: Tensor) -> Tensor:
        return state.predict(inputs[0])[None]

    def save(self, state: nn.UserModule) -> object:
        return state.checkpoint()

    def restore(self, copies: nn.Copies, state: nn.UserModule, saved: Any) -> nn.UserModule:
        state.load(saved)
        return state

    def check(self, run: Facts) -> Iterator[Mistake]:
        if mistakes := list(super().check(run)):
            yield from mistakes
            return
        sizes, classes = (run.features, run.outputs, run.batch_size), run.has_classes
        try:
            self.once((*sizes, classes), lambda: self._try_out(*sizes, classes=classes))
        except OwnCodeError as error:
            yield Mistake.at("online.kind", str(error))

    def check_trained(self, run: Facts) -> Iterator[Mistake]:
        return self._check_parameters(run, prior=True)

    def check_untrained(self, run: Facts) -> Iterator[Mistake]:
        return self._check_parameters(run, prior=False)

    def _check_parameters(self, run: Facts, *, prior: bool) -> Iterator[Mistake]:
        """Refuse trainable parameters that nothing trains. `prior` says that pretraining tries."""
        sizes = (
            run.features,
            run.outputs,
            run.batch_size,
            _MOST_TRIAL_STEPS,
            run.has_classes,
            prior,
        )
        if not (idle := self.once(("idle", sizes), lambda: self._idle_parameters(*sizes))):
            return
        cause = (
            "no gradient reaches them in pretraining"
            if prior
            else "learn never changes them, and no pretraining has trained them. Keep this arm "
            "`on` arms of the kind through_learner with the same learner"
        )
        yield Mistake.at(
            "online.kind",
            f"{self.title} would be scored with the starting values of {', '.join(idle)}: {cause}. "
            "If they are meant to stay as they start, give them requires_grad=False",
        )

    def _idle_parameters(
        self, features: int, outputs: int, batch: int, steps: int, classes: bool, prior: bool
    ) -> list[str]:
        """Name the parameters that no candidate trains on made-up data."""

        idle: list[str] | None = None
        with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
            for searched in self.candidates():
                module = self.call(features, outputs, **searched)
                trial = nn.UserModule(module, outputs, self.title, in_pretraining=prior)
                stream = (
                    nn.made_up_batches(1, batch, features, outputs if classes else None)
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

        with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
            for searched in self.candidates():
                module = self.call(features, outputs, **searched)
            trial = nn.UserModule(module, outputs, self.title)
            targets = torch.zeros(1, batch, dtype=torch.int64 if classes else None)
            predictions = None
            # Made-up data may be to blame for an exception here. If not, the run shows it.
            with suppress(Exception, SystemExit):
                trial.learn(torch.rand(1, batch, features), targets)
                with torch.no_grad():
                    predictions = [module.eval().predict(torch.rand(_TRIAL_QUERIES, features))]
            for prediction in predictions or ():
                trial.checked(prediction, _TRIAL_QUERIES)

    def check_prior(self, run: Facts, trained: Self, outputs: int) -> Iterator[Mistake]:

        def compare() -> None:
            with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
                prior = trained.build_prior(run.features, outputs)
                for searched in self.candidates():
                    module = self.call(run.features, run.outputs, **searched)
                    nn.require_same_parameters(module, prior, self.title)

        try:
            self.once((repr(trained), outputs, run.features, run.outputs), compare)
        except OwnCodeError as error:
            yield Mistake.at("online.kind", str(error))
