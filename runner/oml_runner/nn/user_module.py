"""One stream's instance of a user's plain learner: how it starts, is called and is saved."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.seeds import seeded_globals
from oml_runner.nn.copies import Copies
from oml_runner.nn.states import is_storable, load_tensors, loose_attributes


class UserModule:
    def __init__(self, module: Any, outputs: int, title: str, in_pretraining: bool = False) -> None:
        self._module, self._outputs, self._title = module, outputs, title
        self._in_pretraining = in_pretraining
        self._at_start = None if in_pretraining else self._outside_the_state_dict()

    @classmethod
    def start(cls, copies: Copies, build: Callable[[], nn.Module], title: str) -> Self:
        prior = copies.prior
        if copies.in_pretraining:
            assert prior is not None
            # Fresh buffers around the very parameters that are being trained.
            shared = {id(weight): weight for weight in prior.parameters()}
            return cls(copy.deepcopy(prior, shared), copies.outputs, title, in_pretraining=True)
        # From the prior's seed, random buffers are those that its parameters were trained with.
        with seeded_globals(*(copies.trained_from or (*copies.streams[0], "learner"))):
            module = build()
        if prior is not None and copies.trained_from:
            require_same_parameters(module, prior, title)
            module.load_state_dict(dict(prior.named_parameters()), strict=False)
        return cls(module.to(copies.device), copies.outputs, title)

    def learn(self, inputs: Tensor, targets: Tensor) -> None:
        """Learn the batches [step, sample, ...] one by one. The module may call `backward`."""
        self._module.train()
        shared = list(self._module.parameters()) if self._in_pretraining else []
        before = [weight.detach().clone() for weight in shared]
        with torch.enable_grad():
            for batch, wanted in zip(inputs, targets, strict=True):
                self._module.learn(batch.clone(), wanted.clone())
        if any(
            w.grad is not None or not w.allclose(b, 0, 0, equal_nan=True)
            for w, b in zip(shared, before, strict=True)
        ):
            raise OwnCodeError(
                f"{self._title}: learn changes its parameters or calls backward, so pretraining "
                "can't go through it. Keep what it learns in buffers"
            )
        if not self._in_pretraining:
            # Otherwise a buffer computed from parameters would keep the whole stream's graph.
            for name, buffer in list(self._module.named_buffers()):
                if buffer.grad_fn is not None:
                    self._replace(name, buffer.detach())

    def never_changed(self, stream: Iterable[tuple[Tensor, Tensor]]) -> list[str]:
        """Learn and predict until every trainable parameter was written to, and name the rest."""
        trainable = {name for name, w in self._module.named_parameters() if w.requires_grad}
        first: dict[str, tuple[Tensor, int]] = {}

        def look() -> list[str]:
            # A lazy module's parameters get their starting values only in the first step.
            weights = self._module.named_parameters()
            built = {n: w for n, w in weights if n in trainable and not nn.parameter.is_lazy(w)}
            for name in built.keys() - first.keys():
                first[name] = built[name].detach().clone(), built[name]._version
            return [
                name
                for name, weight in built.items()
                if weight._version == first[name][1] and weight.equal(first[name][0])
            ]

        look()
        for inputs, targets in stream:
            self.learn(inputs, targets)
            if not look():
                return []
        with torch.no_grad():  # It may put off its fitting until it has to predict.
            self.predict(inputs[0])
        return look()

    @torch.enable_grad()
    def without_gradient(self, stream: Iterable[tuple[Tensor, Tensor]]) -> list[str]:
        """Learn and predict until a gradient has reached every parameter, and name the rest."""
        idle = {name: w for name, w in self._module.named_parameters() if w.requires_grad}
        for step, (inputs, targets) in enumerate(stream, 1):
            if not idle:
                break
            self.learn(inputs, targets)
            # Each look goes back through the whole stream, so it looks ever more rarely.
            if step.bit_count() == 1 and (total := self.predict(inputs[0]).sum()).requires_grad:
                slopes = torch.autograd.grad(
                    total, list(idle.values()), retain_graph=True, allow_unused=True
                )
                idle = {n: w for (n, w), s in zip(idle.items(), slopes, strict=True) if s is None}
        return list(idle)

    def predict(self, inputs: Tensor) -> Tensor:
        self._module.train(self._in_pretraining)
        outputs = self.checked(self._module.predict(inputs.clone()), len(inputs))
        # Rounding double outputs could erase the differences between classes.
        return outputs.to(torch.promote_types(outputs.dtype, inputs.dtype))

    def checked(self, outputs: object, samples: int) -> Tensor:
        wanted = (samples, self._outputs)
        if isinstance(outputs, Tensor):
            if outputs.shape == wanted or (self._outputs == 1 and outputs.shape == (samples,)):
                return outputs.reshape(wanted)
            found = f"the shape {list(outputs.shape)}"
        else:
            found = type(outputs).__name__
        raise OwnCodeError(
            f"{self._title}: predict should return a tensor [sample, output], here {list(wanted)}, "
            f"but returns {found}"
        )

    def checkpoint(self) -> dict[str, Any] | None:
        """Its `state_dict`, or None if that may not be all that it has learned."""
        state = dict(self._module.state_dict())
        untouched = self._at_start is not None and self._at_start == self._outside_the_state_dict()
        return state if untouched and is_storable(state) else None

    def load(self, saved: dict[str, Any]) -> None:
        load_tensors(self._module, saved)

    def _replace(self, name: str, tensor: Tensor) -> None:
        owner, _, attribute = name.rpartition(".")
        setattr(self._module.get_submodule(owner), attribute, tensor)

    def _outside_the_state_dict(self) -> list[object] | None:
        """All that loading a `state_dict` wouldn't bring back. None if it can change unseen, as
        an optimiser or a list does."""
        module = self._module
        keys = list(module.state_dict())
        unsaved_buffers = any(name not in keys for name, _ in module.named_buffers())
        if unsaved_buffers or any(weight.grad is not None for weight in module.parameters()):
            return None
        attributes = [
            (name, key, value)
            for name, part in module.named_modules()
            if type(part).get_extra_state is nn.Module.get_extra_state
            for key, value in loose_attributes(part).items()
        ]
        return [keys, attributes] if all(_is_immutable(a[2]) for a in attributes) else None


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, bool | int | float | str)


def require_same_parameters(module: nn.Module, prior: nn.Module, title: str) -> None:
    own, trained = ({n: list(w.shape) for n, w in m.named_parameters()} for m in (module, prior))
    for name in sorted(own.keys() | trained.keys()):
        if own.get(name) != trained.get(name):
            raise OwnCodeError(
                f"{title} can't start from what pretraining learned: its parameter {name} has the "
                f"shape {trained.get(name)} there, and {own.get(name)} here. Give it the same "
                "settings, and no parameter whose size depends on the outputs"
            )


def made_up_batches(
    steps: int, samples: int, features: int, classes: int | None
) -> tuple[Tensor, Tensor]:
    """Draw inputs [step, sample, feature], and their classes or else real targets."""
    shape = (steps, samples)
    targets = torch.randn(shape) if classes is None else torch.randint(classes, shape)
    return torch.randn(*shape, features), targets
