"""What OML, MAML-Rep and ANML share: an inner loop of SGD from the network's own head."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from oml_runner.kinds.learners.gradient import Sgd
from oml_runner.kinds.methods.episodic import EpisodicMethod
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.section import Positive

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.kinds.learners.base import State
    from oml_runner.learning.encoders.network import Network
    from oml_runner.learning.online.copies import Copies
    from oml_runner.learning.problems.interface import Batch
    from oml_runner.learning.training.step import Step

SGD = Sgd(kind="sgd")


class InnerLoopMethod(EpisodicMethod):
    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    first_order: bool = False
    """Treat the inner gradients as constants."""
    reset: Literal["none", "rows", "output_layer", "zero"] = "none"
    """Before each trajectory, redraw its classes' output rows or the whole output layer.
    With `zero` the output layer starts at zero, and has one output per task."""

    @property
    def relabels(self) -> bool:
        return self.reset == "zero"

    def prepare(self, network: Network) -> None:
        if self.reset == "zero":
            for weight in network.output_layer.parameters():
                weight.requires_grad_(False).zero_()

    def before_loss(self, step: Step) -> None:
        """Forget the trajectory's classes, in the meta-parameters themselves as the authors do."""
        from oml_runner.learning.encoders.blocks import draw

        network = step.network
        if self.reset == "output_layer":
            draw(
                network.output_layer.weight, network.output_layer.bias, network.init, step.generator
            )
        elif self.reset == "rows":
            network.zap(step.sample.targets[: self.tasks * self.shots : self.shots], step.generator)

    def adapted_loss(self, step: Step, batches: Batch, query: Batch) -> Tensor:
        """The query loss after an SGD step on each of the `batches` [step, sample, ...]."""
        copies = step.copies([{"lr": self.inner_lr}], batches.targets.shape[1])
        inputs, targets = batches.inputs[None, None], batches.targets[None, None]
        if self.first_order:
            state = self.adapt(copies, SGD.start(copies), inputs, targets)
            outputs = SGD.predict(copies, state, query.inputs[None])
        else:
            outputs = SGD.predict_after(copies, inputs, targets, query.inputs[None])
        return step.criterion.mean(outputs * self.logit_scale, query.targets[None])

    def adapt(self, copies: Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        """`SGD.learn`, with the inner gradients as constants if the method is first order."""
        import torch

        if not self.first_order:
            return SGD.learn(copies, state, inputs, targets)
        start = state.weights
        with torch.no_grad():
            state = SGD.learn(copies, state, inputs, targets)
        # The adapted values, with the gradient passed straight to the starting ones.
        state.weights = [e + (s - s.detach()) for s, e in zip(start, state.weights, strict=True)]
        return state

    def advice_on_divergence(self, *, at_once: bool) -> str:
        inner = f"Lower the arm's inner_lr, which is {self.inner_lr:g}"
        return f"{inner}." if at_once else f"{inner}, or its lr, which is {self.lr:g}."

    def check(self, run: RunConfig) -> Iterator[Mistake]:
        yield from super().check(run)
        if self.reset == "rows" and not run.dataset.has_classes:
            message = 'regression has one output: use "output_layer" or "none"'
            yield Mistake.at("pretrain.reset", message)
