"""One stream's instance of a user's `nn.Module` learner: how it starts, is called and is saved."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.seeds import seeded_globals
from oml_runner.nn.copies import Copies
from oml_runner.nn.modes import EvaluationOnly, bearing_single_values
from oml_runner.nn.states import is_storable, loose_attributes


def network_of(copies: Copies) -> nn.Module:
    """Return a trainable copy of the layers that learn, in the mode that the protocol asks for."""
    assert copies.network is not None
    network = bearing_single_values(copies.network())
    if not copies.training_mode:
        return EvaluationOnly(OrderedDict(network.named_children())).eval()
    for part in network.train().modules():
        if {weight.requires_grad for weight in part.parameters()} == {False}:
            part.eval()  # A frozen part of a layer keeps its statistics too.
    return network


class UserModule(nn.Module):
    def __init__(self, module: Any, outputs: int, title: str, in_pretraining: bool = False) -> None:
        super().__init__()
        self.module: Any = module
        self._outputs, self._title, self._in_pretraining = outputs, title, in_pretraining
        self._at_start = None if in_pretraining else self._outside_the_state_dict()

    @classmethod
    def start(cls, copies: Copies, build: Callable[[], nn.Module], title: str) -> Self:
        prior = copies.prior
        if copies.in_pretraining:
            assert prior is not None
            # The copy has fresh buffers around the very parameters that are being trained.
            shared = {id(weight): weight for weight in prior.parameters()}
            module = copy.deepcopy(prior, shared).train()
            return cls(module, copies.outputs, title, in_pretraining=True)
        # From the prior's seed, random buffers are those that its parameters were trained with.
        with seeded_globals(*(copies.trained_from or (*copies.streams[0], "learner"))):
            module = build()
        if prior is not None and copies.trained_from:
            require_same_parameters(module, prior, title)
            module.load_state_dict(dict(prior.named_parameters()), strict=False)
        return cls(module.to(copies.device), copies.outputs, title)

    @torch.enable_grad()
    def learn(self, inputs: Tensor, targets: Tensor, task: Tensor | None = None) -> None:
        """Learn the batches [step, sample, ...] one by one. The module may call `backward`."""

        def steps() -> None:
            for step, (batch, wanted) in enumerate(zip(inputs, targets, strict=True)):
                told = {} if task is None else {"task": task[step].clone()}
                self.module.learn(batch.clone(), wanted.clone(), **told)

        self._train("learn", steps)

    @torch.enable_grad()
    def end_task(self) -> None:
        if hasattr(type(self.module), "end_task"):
            self._train("end_task", self.module.end_task)

    def _train(self, method: str, call: Callable[[], object]) -> None:
        if not self.module.training:
            self.module.train()
        shared = list(self.module.parameters()) if self._in_pretraining else []
        before = [weight.detach().clone() for weight in shared]
        call()
        if any(
            w.grad is not None or not w.allclose(b, 0, 0, equal_nan=True)
            for w, b in zip(shared, before, strict=True)
        ):
            raise OwnCodeError(
                f"{self._title}: {method} changes its parameters or calls backward, so pretraining "
                "can't go through it. Keep what it learns in buffers"
            )
        # Otherwise a buffer computed from parameters would keep the whole stream's graph.
        for part in () if self._in_pretraining else self.module.modules():
            for name, buffer in part._buffers.items():
                if buffer is not None and buffer.grad_fn is not None:
                    part._buffers[name] = buffer.detach()

    def predict(self, inputs: Tensor, task: Tensor | None = None) -> Tensor:
        outputs = self.checked(self.unchecked_prediction(inputs, task), len(inputs))
        # Rounding double outputs could erase the differences between classes.
        return outputs.to(torch.promote_types(outputs.dtype, inputs.dtype))

    def unchecked_prediction(self, inputs: Tensor, task: Tensor | None = None) -> object:
        # A part that the learner has put in evaluation mode, such as a teacher, stays in it.
        resting = [part for part in self.module.modules() if not part.training]
        self.module.train(self._in_pretraining)
        told = {} if task is None else {"task": task.clone()}
        outputs = self.module.predict(inputs.clone(), **told)
        self.module.train()
        for part in resting:
            part.training = False
        return outputs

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
        """Return its `state_dict`, or None if that may not be all that it has learned."""
        state = dict(self.module.state_dict())
        untouched = self._at_start is not None and self._at_start == self._outside_the_state_dict()
        return state if untouched and is_storable(state) else None

    def _outside_the_state_dict(self) -> list[object] | None:
        """List all that loading a `state_dict` wouldn't bring back.

        Return None if some of that can change unseen, as an optimiser or a list does.
        """
        module = self.module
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
        switches = [
            *(weight.requires_grad for weight in module.parameters()),
            *((part.training, len(part._forward_hooks)) for part in module.modules()),
        ]
        is_visible = all(_is_immutable(value) for *_, value in attributes)
        return [keys, attributes, switches] if is_visible else None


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
