"""The learners that take gradient steps on the head, and on any layers that aren't frozen."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from oml_runner.kinds.learners.base import Learner, State
from oml_runner.kinds.model import FORWARD_AND_BACK, total_products
from oml_runner.kinds.section import Choices, Positive, Widened

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.evaluation.batching import Room
    from oml_runner.learning.online.copies import Copies

UpdateRule = Literal["sgd", "adam"]


# Updating a weight for one sample is bound by memory, and costs about as much as these products.
_PRODUCTS_PER_UPDATE = 20


class GradientLearner(Learner):
    """Its state is an optimiser from `learning.online.optimizers`, which holds the weights."""

    adapts_encoder: ClassVar = True
    may_rule_out: ClassVar = False
    differentiable: ClassVar = False

    lr_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e6)] = Field(
        default=[0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 3e-4, 1e-4, 3e-5, 1e-5]
    )
    """Rates to choose from."""

    @property
    def update_rule(self) -> UpdateRule:
        return "sgd"

    @property
    def is_factored(self) -> bool:
        """Whether a dense head takes the fast path that rewrites its weights only now and then."""
        return self.update_rule == "sgd"

    @property
    def visits(self) -> int:
        """The samples that it takes a gradient on, for each sample of the stream."""
        return max(1, self.shuffled_passes)

    def start(self, copies: Copies) -> State:
        from oml_runner.learning.online.optimizers import start_optimizer

        return start_optimizer(self.update_rule, copies)

    def learn(self, copies: Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        state.descend(inputs.flatten(1, 2), targets.flatten(1, 2))
        return state

    def predict(self, copies: Copies, state: State, inputs: Tensor) -> Tensor:
        return copies.head.predict(state.weights, inputs)

    def save(self, state: State) -> object:
        return state.tensors()

    def restore(self, copies: Copies, state: State, saved: Any) -> State:
        state.load(saved)
        return state

    def copies_at_once(self, room: Room) -> int:
        if not room.head.takes_copies:
            return 1
        return room.copies_of(room.weights, factored=self.is_factored and room.head.is_dense)

    def cost(self, run: RunConfig) -> float | None:
        protocol, frozen = run.evaluation, run.evaluation.frozen_layers
        learning = [] if frozen == "encoder" else run.encoder_layers[frozen:]
        if (encoder := total_products(learning)) is None:
            return None
        head = run.model.head_products(run.dataset.input_spec, run.stream_outputs)
        each = FORWARD_AND_BACK * (encoder + head)
        if learning or not self.is_factored:
            each += _PRODUCTS_PER_UPDATE * head // protocol.batch_size
        learned = sum(protocol.learned) if protocol.streams_per_count else protocol.learned[-1]
        streams = protocol.streams + protocol.tuning_streams * len(self.candidates())
        return streams * learned * protocol.train_samples * self.visits * each


class EitherOptimizer(GradientLearner):
    optimizer: UpdateRule = "sgd"
    """The update rule."""

    @property
    def update_rule(self) -> UpdateRule:
        return self.optimizer


class Sgd(GradientLearner):
    """One pass of SGD in the stream's order."""

    differentiable: ClassVar = True

    kind: Literal["sgd"]

    def predict_after(
        self, copies: Copies, inputs: Tensor, targets: Tensor, queries: Tensor
    ) -> Tensor:
        steps, weights = (inputs.flatten(1, 2), targets.flatten(1, 2)), copies.starting_weights()
        return copies.head.predict_after(weights, *steps, queries, copies.setting("lr"))


class Adam(GradientLearner):
    """One pass of Adam in the stream's order."""

    kind: Literal["adam"]

    @property
    def update_rule(self) -> UpdateRule:
        return "adam"
