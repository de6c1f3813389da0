"""What OML, MAML-Rep and ANML share: an inner loop of SGD from the network's own head."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, Self

from oml_runner import nn
from oml_runner.core.errors import InputError
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Added, NonNegative, Positive
from oml_runner.datasets.base import Dataset
from oml_runner.layers.model import Model
from oml_runner.learners.base import State
from oml_runner.learners.gradient import Sgd
from oml_runner.methods.episodic import EpisodicMethod
from oml_runner.methods.inner_rate import limited_rate
from oml_runner.methods.step import Step
from oml_runner.methods.trained import UNIT_LOGITS

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.datasets.problem import Batch, Problem

SGD = Sgd(kind="sgd")


class SgdMethod(EpisodicMethod):
    """Each step takes inner steps of SGD on the support set."""

    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    inner_lr_limit: Annotated[NonNegative, Added(0.0)] = 0.0
    """Before training, lower `inner_lr` until a step on one sample moves its output by at most so
    many times the loss's gradient. 0 means no limit."""

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        if self.is_chosen("inner_lr"):
            return method
        return method.with_defaults(inner_lr_limit=self.usual_limit(classes=dataset.has_classes))

    def usual_limit(self, *, classes: bool) -> float:
        # Above 1, SGD on a squared error diverges. A logit has much further to go.
        return 5.0 if classes else 0.25

    def adapts(self, parameter: str) -> bool:
        """Return whether the inner loop changes the network's parameter of this name."""
        return parameter.startswith("head.")

    def ready_for(self, network: nn.Network, problem: Problem) -> Self:
        if not self.inner_lr_limit:
            return self
        rate = limited_rate(self.inner_lr, self.inner_lr_limit, network, problem, self.adapts)
        return self._changed({"inner_lr": rate, "inner_lr_limit": 0.0})

    def advice_on_divergence(self, *, at_once: bool) -> str:
        inner = f"Lower the arm's inner_lr, which is {self.inner_lr:g}"
        return f"{inner}." if at_once else f"{inner}, or its lr, which is {self.lr:g}."


class InnerLoopMethod(SgdMethod):
    first_order: bool = False
    """Treat the inner gradients as constants."""
    reset: Literal["none", "rows", "output_layer", "zero"] = "none"
    """Before each trajectory, redraw its classes' output rows or the whole output layer.
    With `zero` the output layer starts at zero, and has one output per task."""

    @property
    def relabels(self) -> bool:
        return self.reset == "zero"

    def suited_to(self, dataset: Dataset, model: Model) -> Self:
        method = super().suited_to(dataset, model)
        if not dataset.has_classes:
            return method
        # Without a reset the head memorises the training classes, and the inner loop does nothing.
        needs_every_class = self.remember or self.tasks == 1 or model.outputs != "classes"
        method = method.with_defaults(reset="rows" if needs_every_class else "zero")
        if model.unit_length and method.relabels:
            # Such features can't grow until the logits are sharp enough.
            return method.with_defaults(logit_scale=float(f"{UNIT_LOGITS / self.inner_lr:.1g}"))
        return method

    def prepare(self, network: nn.Network) -> None:
        if self.reset == "zero":
            for weight in network.output_layer.parameters():
                weight.requires_grad_(False).zero_()

    @property
    def trains_one_head(self) -> bool:
        return True

    def ready_for(self, network: nn.Network, problem: Problem) -> Self:
        if self.reset == "zero" and not any(w.requires_grad for w in network.parameters()):
            why = 'reset = "zero" keeps the output layer at zero, and all else is frozen'
            raise InputError(f'{self.title} would train nothing: {why}. Set reset = "none"')
        return super().ready_for(network, problem)

    def before_loss(self, step: Step) -> None:
        """Forget the trajectory's classes, in the meta-parameters themselves as the authors do."""

        network = step.network
        if self.reset == "output_layer":
            nn.draw(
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

    def adapt(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        """`SGD.learn`, with the inner gradients as constants if the method is first order."""

        if not self.first_order:
            return SGD.learn(copies, state, inputs, targets)
        start = state.weights
        with torch.no_grad():
            state = SGD.learn(copies, state, inputs, targets)
        # The adapted values, with the gradient passed straight to the starting ones.
        state.weights = [e + (s - s.detach()) for s, e in zip(start, state.weights, strict=True)]
        return state

    def check(self, run: Facts) -> Iterator[Mistake]:
        yield from super().check(run)
        if self.reset == "rows" and not run.has_classes:
            message = 'regression has one output: use "output_layer" or "none"'
            yield Mistake.at("pretrain.reset", message)
