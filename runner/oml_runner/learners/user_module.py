"""A user's `nn.Module` with `learn` and `predict`, as a learner. It takes one stream at a time."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, get_args

from oml_runner import nn
from oml_runner.core.errors import OwnCodeError
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.own.signature import CANDIDATES, Signature, signature_of
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.wrapping import WrappedKind, is_module_class
from oml_runner.learners.base import Learner
from oml_runner.scenarios.base import Phase

_METHODS = {"learn": ("inputs", "targets"), "predict": ("inputs",), "end_task": ()}
_SIZES = ("features", "outputs")
_NETWORK_TRIAL_BATCH = 4
"""A whole network may be slow on the host that plans."""


class ModuleLearner(WrappedKind, Learner, extra="allow"):
    @classmethod
    def accepts(cls, value: Any) -> bool:
        return is_module_class(value)

    @classmethod
    def signature(cls) -> Signature:
        return cls.definition.remembered((Signature, Learner), cls._checked_signature)

    @classmethod
    def _checked_signature(cls) -> Signature:
        own = cls.definition.value
        for name, arguments in _METHODS.items():
            try:
                if arguments or hasattr(own, name):
                    method = inspect.signature(getattr(own, name))
                    task = {"task": 0} if arguments and "task" in method.parameters else {}
                    method.bind("self", *arguments, **task)
            except (AttributeError, TypeError) as error:
                wanted = f"{name}({', '.join(['self', *arguments])})"
                raise OwnCodeError(f"{cls.definition.title} has no method {wanted}") from error
        # A `network` with a default such as "mlp" is a setting.
        network = signature_of(own).parameters.get("network")
        if network and network.default in (network.empty, None):
            return Signature(cls.definition, by_name=("network", *_SIZES), searchable=True)
        return Signature(cls.definition, _SIZES, searchable=True)

    def searched(self) -> dict[str, list[float]]:
        signature = self.signature()
        lists = {key: value for key, value in self.settings.items() if signature.is_searched(key)}
        return {key.removesuffix(CANDIDATES): values for key, values in sorted(lists.items())}

    @property
    def trains_itself(self) -> bool:
        return bool(self.signature().by_name)

    @property
    def adapts_encoder(self) -> bool:
        return self.trains_itself

    @property
    def ends_tasks(self) -> bool:
        return hasattr(self.definition.value, "end_task")

    @property
    def needs_whole_tasks(self) -> bool:
        return False

    @property
    def code_identity(self) -> Any:
        """The same code gives other results if it isn't told of tasks, so the id says so."""
        is_told = self.ends_tasks or self._asking_for_task()
        return self.definition.identity | ({"told_of_tasks": True} if is_told else {})

    def task_parameter(self, phase: Phase) -> inspect.Parameter | None:
        return inspect.signature(getattr(self.definition.value, phase)).parameters.get("task")

    def _asking_for_task(self) -> list[Phase]:
        return [phase for phase in get_args(Phase) if self.task_parameter(phase)]

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        return 1

    def _build(
        self, features: int, outputs: int, searched: Mapping[str, float], network: object = None
    ) -> Any:
        if (signature := self.signature()).by_name:
            given = {"network": network, "features": features, "outputs": outputs}
            settings = signature.arguments({**self.settings, **searched})
            return self.definition.value(**{n: given[n] for n in signature.by_name}, **settings)
        (module := self.call(features, outputs, **searched)).train()
        return module

    def build_prior(self, features: int, outputs: int) -> torch.nn.Module | None:
        return None if self.trains_itself else self._build(features, outputs, self.candidates()[0])

    def start(self, copies: nn.Copies) -> nn.UserModule:
        (searched,), sizes = copies.candidates, (copies.features, copies.outputs)
        network = nn.network_of(copies) if self.trains_itself else None
        return nn.UserModule.start(
            copies, lambda: self._build(*sizes, searched, network), self.title
        )

    def learn(
        self,
        copies: nn.Copies,
        state: nn.UserModule,
        inputs: Tensor,
        targets: Tensor,
        task: Tensor | None = None,
    ) -> nn.UserModule:
        state.learn(*(p[0].flatten(0, 1) for p in (inputs, targets, task) if p is not None))
        return state

    def end_task(self, copies: nn.Copies, state: nn.UserModule, samples: object) -> nn.UserModule:
        state.end_task()
        return state

    def predict(
        self, copies: nn.Copies, state: nn.UserModule, inputs: Tensor, task: Tensor | None = None
    ) -> Tensor:
        return state.predict(inputs[0], None if task is None else task[0])[None]

    def predict_after(
        self, copies: nn.Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        """Let a fresh module learn each episode, since a module takes one at a time."""
        alone = (dataclasses.replace(copies, streams=[name]) for name in copies.streams)
        parts = (torch.split(part, 1) for part in (inputs, targets, queries))
        return torch.cat(list(map(self._predict_after_one, alone, *parts)))

    def _predict_after_one(
        self, copies: nn.Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        state, tasks = self.start(copies), 1 if self.ends_tasks else inputs.shape[1]
        for part in zip(torch.split(inputs, tasks, 1), torch.split(targets, tasks, 1), strict=True):
            self.learn(copies, state, *part).end_task()
        return self.predict(copies, state, queries)

    def save(self, state: nn.UserModule) -> object:
        return state.checkpoint()

    def restore(self, copies: nn.Copies, state: nn.UserModule, saved: Any) -> nn.UserModule:
        nn.load_tensors(state.module, saved)
        return state

    def parameter_count(self, copies: nn.Copies, state: nn.UserModule) -> int:
        return sum(weight.numel() for weight in state.parameters() if weight.requires_grad)

    def state_bytes(self, copies: nn.Copies, state: nn.UserModule) -> int:
        return nn.costs.bytes_in(state.module)

    def check(self, run: Facts) -> Iterator[Mistake]:
        if (mistakes := list(super().check(run))) or self.trains_itself:
            return iter(mistakes)
        return self._refusal(("shape", run), lambda: self._check_shape(self._trial(run)))

    def check_trained(self, run: Facts) -> Iterator[Mistake]:
        asked = filter(None, map(self.task_parameter, get_args(Phase)))
        if self.trains_itself:
            why = "it trains a copy of the network, which passes no gradient back"
        elif any(parameter.default is parameter.empty for parameter in asked):
            why = "it needs `task`, which an episode doesn't tell"
        else:
            trial = self._trial(run)._replace(told=(), in_pretraining=True)
            return self._refusal(("trained", run), lambda: self._check_idle(trial))
        return iter(
            [Mistake.at("online.kind", f"pretraining can't go through {self.title}: {why}")]
        )

    def check_untrained(self, run: Facts) -> Iterator[Mistake]:
        if not self.trains_itself:
            yield from self._refusal(("idle", run), lambda: self._check_idle(self._trial(run)))

    def check_network(
        self, run: Facts, key: object, build: Callable[[], tuple[torch.nn.Module, Tensor]]
    ) -> Iterator[Mistake]:
        """Yield why it can't train the network that `key` names. `build` gives it, and an input."""

        def attempt() -> None:
            (network, example), few = build(), min(run.batch_size, _NETWORK_TRIAL_BATCH)
            trial = self._trial(run)._replace(
                network=lambda: nn.copy_of(network).train(), example=example, batch_size=few
            )
            self._check_shape(trial)
            self._check_idle(trial)

        return self._refusal((key, run), attempt)

    def check_prior(self, run: Facts, trained: Self, outputs: int) -> Iterator[Mistake]:
        def compare() -> None:
            prior = trained._build(run.features, outputs, trained.candidates()[0])
            for searched in self.candidates():
                module = self._build(run.features, run.outputs, searched)
                nn.require_same_parameters(module, prior, self.title)

        return self._refusal((repr(trained), outputs, run), compare)

    def _refusal(self, key: object, attempt: Callable[[], object]) -> Iterator[Mistake]:
        """Make an attempt once for each key, and yield what it raises as a mistake."""
        try:
            with seeded_globals("trial"), calling_own_code(f"{self.title} can't be built"):
                self.once(key, attempt)
        except OwnCodeError as error:
            yield Mistake.at("online.kind", str(error))

    def _trial(self, run: Facts) -> nn.Trial:
        sizes = run.features, run.outputs, run.batch_size
        return nn.Trial(torch.zeros(run.features), *sizes, run.has_classes, self._asking_for_task())

    def _check_shape(self, trial: nn.Trial) -> None:
        """Build it for each candidate, and look at the shape of one prediction."""
        for searched in self.candidates():
            module = self._build(trial.features, trial.outputs, searched, trial.network())
        trial.check_shape(nn.UserModule(module, trial.outputs, self.title))

    def _check_idle(self, trial: nn.Trial) -> None:
        """Refuse trainable parameters that no candidate trains on made-up data."""
        idle: list[str] | None = None
        for searched in self.candidates():
            watched = nn.WatchedEncoder(network) if (network := trial.network()) else None
            module = self._build(trial.features, trial.outputs, searched, network)
            learner = nn.UserModule(module, trial.outputs, self.title, trial.in_pretraining)
            found = trial.untrained(learner, watched)
            if not (idle := [name for name in found if idle is None or name in idle]):
                return
        assert idle
        if idle[0] == nn.WatchedEncoder.NAME:
            raise OwnCodeError(
                f"{self.title} never trains the encoder's layers in its network, though "
                'evaluation.frozen_layers says that they learn. Train them, or set it to "encoder"'
            )
        cause = "learn never changes them"
        if trial.in_pretraining:
            cause = "no gradient reaches them in pretraining"
        elif not self.trains_itself:
            cause += (
                ", and no pretraining has trained them. Keep this arm `on` arms of the kind "
                "through_learner with the same learner"
            )
        raise OwnCodeError(
            f"{self.title} would be scored with the starting values of {', '.join(idle)}: {cause}. "
            "If they are meant to stay as they start, give them requires_grad=False"
        )
