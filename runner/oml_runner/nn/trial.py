"""Try a user's `nn.Module` learner out on made-up data, to see what it leaves untrained."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from oml_runner.nn.user_module import UserModule

_STEPS = 3000
_STEPS_PER_TASK = 30
_QUERIES = 7


class WatchedEncoder:
    """It notices when a network's encoder, or any deep copy of it, gets other weights."""

    NAME = "the encoder"

    def __init__(self, network: nn.Module) -> None:
        self._encoder = encoder = network.get_submodule("encoder")
        self._start = {weight: weight.detach().clone() for weight in network.parameters()}
        self._of_part = {p: [self._start[w] for w in p.parameters()] for p in encoder.modules()}
        self._is_idle = any(weight.requires_grad for weight in encoder.parameters())
        for part in encoder.modules():
            # Deep copies share a function, whereas they would copy the object of a method.
            part.register_forward_pre_hook(lambda copy, _, part=part: self._look(copy, part))

    def _look(self, copy: nn.Module, part: nn.Module) -> None:
        now, start = list(copy.parameters()), self._of_part[part]
        self._is_idle &= len(now) == len(start) and all(map(torch.equal, now, start))

    def is_idle(self) -> bool:
        self._look(self._encoder, self._encoder)
        return self._is_idle

    def is_of_network(self, weight: Tensor) -> bool:
        """Return whether it is one of the network's starting weights, or a copy of one."""
        return not nn.parameter.is_lazy(weight) and any(map(weight.equal, self._start.values()))


class Trial(NamedTuple):
    """Made-up data may be to blame for an exception, so it raises none. A run shows a real one."""

    example: Tensor
    """One input. The made-up ones have its shape, type and device."""
    features: int
    outputs: int
    batch_size: int
    has_classes: bool
    told: Collection[str]
    """The methods that get each sample's task."""
    network: Callable[[], nn.Module | None] = lambda: None
    in_pretraining: bool = False

    def batch(self, *size: int, task: int | None = None) -> list[Tensor]:
        """Draw inputs and targets that lead with this size, and the tasks if one is given."""
        inputs = self.example.expand(*size, *self.example.shape).clone()
        if inputs.is_floating_point():
            inputs.normal_()
        if self.has_classes:
            targets = torch.randint(self.outputs, size)
        else:
            targets = torch.randn(*size, self.outputs).squeeze(-1)
        tasks = [] if task is None else [torch.full(size, task)]
        return [part.to(inputs.device) for part in (inputs, targets, *tasks)]

    def _predict(self, learner: UserModule) -> object:
        inputs, _, *task = self.batch(_QUERIES, task=0 if "predict" in self.told else None)
        return learner.unchecked_prediction(inputs, *task)

    def _steps(self, learner: UserModule, per_task: int = _STEPS_PER_TASK) -> Iterator[int]:
        for step in range(1, _STEPS + 1):
            task = (step - 1) // per_task if "learn" in self.told else None
            learner.learn(*self.batch(1, self.batch_size, task=task))
            if step % per_task == 0:
                learner.end_task()
            yield step

    @torch.no_grad()
    def check_shape(self, learner: UserModule) -> None:
        """Raise if a prediction after one step has the wrong shape."""
        predictions = []
        with suppress(Exception, SystemExit):
            next(self._steps(learner, per_task=1))
            predictions.append(self._predict(learner))
        for prediction in predictions:
            learner.checked(prediction, _QUERIES)

    def untrained(self, learner: UserModule, encoder: WatchedEncoder | None) -> list[str]:
        """Name the trainable parameters that nothing trains, after the encoder if that is idle."""
        with suppress(Exception, SystemExit), torch.set_grad_enabled(self.in_pretraining):
            if self.in_pretraining:
                return self._without_gradient(learner)
            return self._never_changed(learner, encoder)
        return []

    def _never_changed(self, learner: UserModule, encoder: WatchedEncoder | None) -> list[str]:
        first: dict[str, tuple[Tensor, int]] = {}
        trainable = {
            name
            for name, weight in learner.module.named_parameters()
            if weight.requires_grad and not (encoder and encoder.is_of_network(weight))
        }

        def idle() -> list[str]:
            # A lazy module's parameters get their starting values only in the first step.
            weights = learner.module.named_parameters()
            built = {n: w for n, w in weights if n in trainable and not nn.parameter.is_lazy(w)}
            for name in built.keys() - first.keys():
                first[name] = built[name].detach().clone(), built[name]._version
            same = [
                n for n, w in built.items() if w._version == first[n][1] and w.equal(first[n][0])
            ]
            return [encoder.NAME, *same] if encoder and encoder.is_idle() else same

        idle()
        for step in self._steps(learner):
            if step in (_STEPS_PER_TASK, _STEPS):  # It may put off its fitting until it predicts.
                self._predict(learner)
            if not idle():
                break
        return idle()

    def _without_gradient(self, learner: UserModule) -> list[str]:
        idle = {name: w for name, w in learner.module.named_parameters() if w.requires_grad}
        # Each look goes back through the whole stream, so it looks ever more rarely.
        for _ in (step for step in self._steps(learner) if step.bit_count() == 1):
            total = learner.checked(self._predict(learner), _QUERIES).sum()
            if idle and total.requires_grad:
                found = torch.autograd.grad(
                    total, list(idle.values()), retain_graph=True, allow_unused=True
                )
                idle = {name: idle[name] for name, g in zip(idle, found, strict=True) if g is None}
            if not idle:
                break
        return list(idle)
