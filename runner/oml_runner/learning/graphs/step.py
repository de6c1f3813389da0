"""A step that becomes a graph once it has shown that it is fit for one."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves

from oml_runner.learning.adam import copy_into
from oml_runner.learning.graphs import cuda
from oml_runner.learning.graphs.audit import Audit, address, first_difference, host_randomness

log = logging.getLogger("oml_runner")

PLAIN_CALLS = 4
"""One to warm up, two to audit, and one to capture and compare."""

_TOLERANCE = 1e-3
"""How far a replay may be from the plain step, as a share of what that step changed."""
_NOISE_FACTOR = 10


class GraphedStep:
    """Each call takes exactly one step, by `work` itself or by a replay of its kernels.

    `work` takes its inputs from tensors that stay in place. `state` returns all that it may change,
    as tensors and Python values in lists and dicts. `reseed` seeds the generators for this step.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[], None],
        state: Callable[[], Any],
        reseed: Callable[[], None],
        device: torch.device,
        generators: Sequence[torch.Generator] = (),
    ) -> None:
        self._name, self._work, self._state, self._reseed = name, work, state, reseed
        self._device, self._generators = device, generators
        self._calls = 0
        self._audits: list[Audit] = []
        self._replay: Callable[[], None] | None = None
        self.reason: str | None = None
        """Why it runs without a graph."""

    @property
    def replays(self) -> bool:
        return self._replay is not None

    @property
    def settled(self) -> bool:
        """Whether the calls from here on all take the same path."""
        return self.replays or self.reason is not None

    def give_up(self, reason: str) -> None:
        if self.reason is None:
            self.reason, self._replay, self._audits = reason, None, []
            log.info("%s runs without a CUDA graph: %s", self._name, reason)

    def __call__(self) -> None:
        self._reseed()
        self._calls += 1
        if self.settled:
            (self._replay or self._work)()
        elif self._calls == PLAIN_CALLS:
            self._capture_and_step()
        else:
            with cuda.on_capture_stream():
                (self._work if self._calls == 1 else self._audited_step)()

    def _audited_step(self) -> None:
        # Held, so that no address can be freed and taken again.
        state, randomness = tree_flatten(self._state()), host_randomness()
        layout, audit = _layout(self._state()), Audit(self._device)
        with audit:
            waited = cuda.waits_for_device(self._work)
        self._audits.append(audit)
        obstacles = (
            audit.obstacle,
            waited and "it waits for the device",
            randomness != host_randomness() and "it draws random numbers in Python",
            layout != _layout(self._state()) and "it replaces a tensor or a value that it keeps",
            first_difference(self._audits[0], audit),
        )
        del state
        if reason := next(filter(None, obstacles), None):
            self.give_up(str(reason))

    def _capture_and_step(self) -> None:
        """The plain step comes last, so the run goes on from its result whatever else happens."""
        tensors = [leaf.detach() for leaf in tree_leaves(self._state()) if isinstance(leaf, Tensor)]
        start = [tensor.clone() for tensor in tensors]

        def result(step: Callable[[], None]) -> list[Tensor]:
            copy_into(tensors, start)
            self._reseed()
            step()
            return [tensor.clone() for tensor in tensors]

        audit = Audit(self._device)

        def audited() -> None:
            with audit:
                self._work()

        try:
            replay = cuda.capture(audited, self._generators)
            replayed = result(replay)
        except Exception as error:
            self.give_up(f"its capture failed: {str(error).strip().splitlines()[0]}")
            result(self._work)
            return
        # Some kernels add in no fixed order, so even two plain steps may differ.
        again, plain = result(self._work), result(self._work)
        if difference := first_difference(self._audits[0], audit):
            self.give_up(difference)
        elif not all(map(_agree, start, plain, again, replayed)):
            self.give_up("its replay doesn't give the plain step's numbers")
        elif self.reason is None:
            self._replay, self._audits = replay, [audit]
            log.info("%s runs as a CUDA graph", self._name)


def _layout(state: Any) -> object:
    """Equal for two states that have the same plain values, and the same tensors and objects."""

    def identity(leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return address(leaf), leaf.shape
        return repr(leaf) if isinstance(leaf, bool | int | float | str | set) else id(leaf)

    leaves, structure = tree_flatten(state)
    return structure, list(map(identity, leaves))


def _agree(start: Tensor, plain: Tensor, again: Tensor, replayed: Tensor) -> bool:
    """Values that aren't finite, as in a stream that has diverged, count as zero."""

    def distance(other: Tensor) -> Tensor:
        gap = other.double().nan_to_num(0, 0, 0) - plain.double().nan_to_num(0, 0, 0)
        return gap.square().sum().sqrt()

    allowed = _TOLERANCE * distance(start) + _NOISE_FACTOR * distance(again)
    return bool(distance(replayed) <= allowed)
