"""An evaluation that also resumes what own code holds outside its learner's state."""

from typing import Any

import torch

from oml_runner.core.errors import OwnCodeError
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.nn.held_state import HeldState
from oml_runner.study.configs import RunConfig


class OwnEvaluation(OnlineEvaluation):
    """Streams that change such state, as by drawing from a module's generator, start again."""

    def __init__(self, representation: Representation, config: RunConfig) -> None:
        super().__init__(representation, config.online, config.evaluation, config.seed)
        network = representation.network
        roots = {
            "network": network,
            "learner": config.online,
            "scenario": config.evaluation.scenario,
        }
        self._held = HeldState(roots, network.parameters())
        self._held_before_streams: dict[str, Any] | None = None

    def start(self, batch: StreamBatch) -> Rollout:
        self._held_before_streams = self._snapshot()
        return super().start(batch)

    def _snapshot(self) -> dict[str, Any] | None:
        try:
            return self._held.snapshot()
        except OwnCodeError:
            return None

    def state_dict(self) -> dict[str, Any]:
        """It is empty if the state can't be saved, and the evaluation must then start again."""
        now = self._snapshot()
        if (held := self._held_before_streams if self._rollout else now) is None:
            return {}
        state = super().state_dict() | {"held": held}
        return state if now and _same(now, held) else state | {"rollout": None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state and state["held"]:
            self._held.restore(state["held"])
        if state:
            super().load_state_dict(state)


def _same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    tensors = ([snapshot["pickle"], *snapshot["tensors"]] for snapshot in (first, second))
    return all(map(torch.equal, *tensors))
