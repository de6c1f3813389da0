"""A learner's `learn` as a step that can be replayed."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from oml_runner.learners.base import Learner, State
from oml_runner.nn.copies import Copies
from oml_runner.nn.graphs.step import GraphedStep, weakly

Learn = Callable[..., State]
"""It takes the state and a lesson's tensors."""


class GraphedLearning:
    """A learner may replace its tensors as it learns. So each step restores the state from fixed
    tensors, learns, and saves it there again, as it would for a checkpoint."""

    def __init__(
        self, learner: Learner, copies: Copies, learn: Learn, reseed: Callable[[], None]
    ) -> None:
        self._learner, self._copies, self._learn = learner, copies, learn
        self._state: State = None
        self._saved: Any = None
        self._samples: dict[str, Tensor] = {}
        self.step = GraphedStep(
            learner.title, weakly(self._work), weakly(self._changed_by_work), reseed, copies.device
        )

    def __call__(self, state: State, **samples: Tensor) -> State:
        """Learn one lesson. Its tensors must have the same shapes in every call."""
        if self.step.reason is not None:
            return self._learn(state, **samples)
        saved = self._learner.save(state)
        if not self._samples:
            self._samples = {name: tensor.clone() for name, tensor in samples.items()}
            self._saved = tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), saved)
        if not self._keep(saved):
            return self._learn(state, **samples)
        for name, given in samples.items():
            self._samples[name].copy_(given)
        self._state = state
        self.step()
        if not self.step.replays:
            return self._state
        return self._learner.restore(self._copies, self._state, self._saved)

    def _work(self) -> None:
        state = self._learner.restore(self._copies, self._state, self._saved)
        self._state = self._learn(state, **self._samples)
        self._keep(self._learner.save(self._state))

    def _changed_by_work(self) -> Any:
        return self._saved

    def _keep(self, saved: Any) -> bool:
        if saved is None or _shapes(saved) != _shapes(self._saved):
            self.step.give_up("its state grows, or isn't all in tensors")
            return False
        for fixed, value in zip(tree_leaves(self._saved), tree_leaves(saved), strict=True):
            if isinstance(fixed, Tensor):
                fixed.copy_(value)
        return True


def _shapes(saved: Any) -> object:
    leaves, structure = tree_flatten(saved)
    return structure, [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
