"""A step that becomes a graph once it has shown that it is fit for one."""

import gc
import logging
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves

from oml_runner.nn.adam import copy_into
from oml_runner.nn.graphs import cuda
from oml_runner.nn.graphs.audit import Audit, address, first_difference, host_randomness

log = logging.getLogger("oml_runner")

EAGER_CALLS = 4
"""One call warms up, two are audited, and one captures and compares."""

_TOLERANCE = 1e-3
"""How far a replay may be from the eager step, as a share of what that step changed."""
_NOISE_FACTOR = 10


def weakly(method: Any) -> Callable[..., Any]:
    """Wrap a method so that it doesn't keep its owner alive.

    An owner and its graph would otherwise form a cycle, and the graph's memory outlive them both.
    """
    owner, function = weakref.proxy(method.__self__), method.__func__
    return lambda *arguments, **named: function(owner, *arguments, **named)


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
            self.release(reason)
            log.info("%s runs without a CUDA graph: %s", self._name, reason)

    def release(self, reason: str = "its work is done") -> None:
        """Free the graph's memory now, whoever may still refer to this step."""
        self.reason, self._replay, self._audits = reason, None, []

    def __call__(self) -> None:
        self._reseed()
        self._calls += 1
        if self.settled:
            (self._replay or self._work)()
        elif self._calls == EAGER_CALLS:
            self._capture_and_step()
        else:
            with cuda.on_capture_stream():
                (self._work if self._calls == 1 else self._audited_step)()

    def _audited_step(self) -> None:
        # The state is held, so that no address can be freed and taken again.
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
        tensors = [leaf.detach() for leaf in tree_leaves(self._state()) if isinstance(leaf, Tensor)]
        start: list[Tensor] = []
        try:
            start = [tensor.clone() for tensor in tensors]
            self._capture_and_check(tensors, start)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            self.give_up(f"its capture failed: {cause}")
        if not self.replays:
            # The step is taken again, with all the memory that the graph and its check had.
            copy_into(tensors[: len(start)], start)
            del start
            gc.collect()
            self._reseed()
            self._work()

    def _capture_and_check(self, tensors: list[Tensor], start: list[Tensor]) -> None:
        """Compare a replay with eager steps, which come first because a graph keeps its memory."""

        def take(step: Callable[[], None]) -> None:
            copy_into(tensors, start)
            self._reseed()
            step()

        take(self._work)
        eager = [tensor.clone() for tensor in tensors]
        # Own code may use kernels that add in no fixed order, so even two eager steps may differ.
        take(self._work)
        allowed = _TOLERANCE * _distances(start, eager) + _NOISE_FACTOR * _distances(tensors, eager)
        audit = Audit(self._device)

        def audited() -> None:
            with audit:
                self._work()

        replay = cuda.capture(audited, self._generators)
        take(replay)
        if difference := first_difference(self._audits[0], audit):
            self.give_up(difference)
        elif not (_distances(tensors, eager) <= allowed).all():
            self.give_up("its replay doesn't give the eager step's numbers")
        elif self.reason is None:
            self._replay, self._audits = replay, [audit]
            log.info("%s runs as a CUDA graph", self._name)


def _layout(state: Any) -> object:
    """Return a key that is equal for states with equal values and the same tensors and objects."""

    def identity(leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return address(leaf), leaf.shape
        return repr(leaf) if isinstance(leaf, bool | int | float | str | set) else id(leaf)

    leaves, structure = tree_flatten(state)
    return structure, list(map(identity, leaves))


def _distances(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return each pair's distance. Values that aren't finite, as after divergence, count as 0."""
    gaps = (
        one.double().nan_to_num(0, 0, 0) - other.double().nan_to_num(0, 0, 0)
        for one, other in zip(first, second, strict=True)
    )
    return torch.tensor([gap.square().sum().sqrt().item() for gap in gaps], dtype=torch.float64)
