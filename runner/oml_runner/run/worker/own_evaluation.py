"""An evaluation that also resumes whatever own code holds outside a learner's `save`."""

from contextlib import suppress
from typing import Any

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.own.inputs import is_own_module
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.engine.schedule import Lesson
from oml_runner.nn.blocks import ForeignBlock
from oml_runner.nn.buffer import Buffer
from oml_runner.nn.held_state import HeldState
from oml_runner.nn.modes import EvaluationOnly
from oml_runner.nn.network import Network
from oml_runner.run.worker.driver import log
from oml_runner.study.configs import RunConfig

_STATE = "the learner's state"


class OwnEvaluation(OnlineEvaluation):
    """A checkpoint has the changes up to the start of the current streams, and those since."""

    def __init__(self, representation: Representation, config: RunConfig) -> None:
        super().__init__(representation, config.online, config.evaluation, config.seed)
        network = representation.network
        roots = {"learner": config.online, "scenario": config.evaluation.scenario}
        self._held = HeldState({"network": network} | roots, network.parameters())
        self._held_before_streams: dict[str, Any] | None = None

    def start(self, batch: StreamBatch) -> Rollout:
        self._held_before_streams = self._snapshot()
        settings = [self._candidates[index] for index in batch.candidates]
        work = self._representation, self._learner, self.protocol, self._seed
        rollout = _OwnRollout(*work, batch, settings, graphs=self._graphs)
        rollout.hold(self._representation.network)
        return rollout

    def _snapshot(self) -> dict[str, Any] | None:
        with suppress(OwnCodeError):
            return self._held.snapshot()
        return None

    def state_dict(self) -> dict[str, Any]:
        """Return nothing if the state can't be saved. The evaluation must then start again."""
        held = self._held_before_streams if self._rollout else self._snapshot()
        return {} if held is None else super().state_dict() | {"held": held}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("held"):
            self._held.restore(state["held"])
        if state:
            super().load_state_dict(state)


class _OwnRollout(Rollout):
    def hold(self, network: Network) -> None:
        """Name all that own code holds now, which a resumed run builds again just so."""
        parts, scenario = list(network.modules()), self._protocol.scenario
        own = (p for p in parts if type(p) is ForeignBlock or is_own_module(type(p).__module__))
        roots = {
            "network": (network.prior, *own),
            "learner": self._learner,
            # A task's map may keep a generator.
            "scenario": scenario.definition and (scenario, *self._streams.drawn),
            # A learner may make further modules of these classes.
            "classes": (Buffer, EvaluationOnly, ForeignBlock, *map(type, parts)),
        }
        self._around = HeldState(roots, network.parameters())
        self._box = [self._state if self._learner.definition else None]
        self._with_state = HeldState({_STATE: self._box} | roots, network.parameters())

    def state_dict(self) -> dict[str, Any] | None:
        try:
            if saved := super().state_dict():
                return saved | {"around": self._around.snapshot()}
            if self._learner.definition:
                self._box[0] = self._state
                self._with_state.require_exact(_STATE)
                held = self._with_state.snapshot()
                return {"events": self._done, "held": held} | self._findings()
        except OwnCodeError as error:
            log.info("%s. As it is, an interrupted stream starts again.", error)
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "around" in state:
            self._around.restore(state["around"])
        if "held" not in state:
            return super().load_state_dict(state)
        self._with_state.restore(state["held"])
        self._state, self._done = self._box[0], state["events"]
        self._take_findings(state)
        for _, action in self._schedule.events[: self._done]:
            if isinstance(action, Lesson):
                self._schedule.places(action)  # This brings the shuffling back.
        return None
