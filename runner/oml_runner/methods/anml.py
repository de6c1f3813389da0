"""ANML (Beaulieu et al. 2020)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Added, Count, NonNegative, Positive
from oml_runner.methods.episodic import EpisodicMethod, InnerSgd, Reset
from oml_runner.methods.step import Step


class Anml(EpisodicMethod):
    """ANML: the inner loop adapts the encoder and the head, but not `model.gate`."""

    kind: Literal["anml"]
    inner_lr: Positive = 0.03
    """SGD's rate in the inner loop."""
    inner_lr_limit: Annotated[NonNegative, Added(0.0)] = 0.0
    """Before training, lower `inner_lr` until a step on one sample moves its output by at most so
    many times the loss's gradient. 0 means no limit."""
    inner_batch_size: Count = 1
    """Samples in each inner step."""
    first_order: bool = False
    """Treat the inner gradients as constants."""
    reset: Reset = "none"
    """Before each trajectory, redraw its classes' output rows or the whole output layer.
    With `zero` the output layer starts at zero, and has one output per task."""

    def loss(self, step: Step) -> Tensor:
        # The convolutions adapt, so no features can be shared between the inner steps.
        network, sample = step.network, step.sample
        assert network.encoder.gate is not None
        parts = sample.inputs, network.encoder.gate(sample.inputs), sample.targets
        support, (query_inputs, query_gates, query_targets) = zip(
            *map(self.split, parts), strict=True
        )
        call = nn.with_weights(network)
        # Frozen weights stay, but for the output layer, which `reset = "zero"` freezes.
        last = set(network.output_layer.parameters())
        weights: dict[str, Tensor] = {
            name: w if w.requires_grad else w.detach().requires_grad_()
            for name, w in network.named_parameters()
            if _adapts(name) and (w.requires_grad or w in last)
        }
        for inputs, gates, targets in zip(*map(self.in_steps, support), strict=True):
            loss = step.criterion.mean(call(weights, inputs, gates), targets)
            before = list(weights.values())
            gradients = torch.autograd.grad(
                loss, before, create_graph=not self.first_order, materialize_grads=True
            )
            # This is `w - inner_lr * g` for all weights in one launch.
            after = torch._foreach_add(before, gradients, alpha=-self.inner_lr)
            weights = dict(zip(weights, after, strict=True))
        outputs = call(weights, query_inputs, query_gates)
        return step.criterion.mean(outputs * self.logit_scale, query_targets)

    @property
    def _inner_sgd(self) -> InnerSgd:
        return InnerSgd(self.inner_lr, self.inner_lr_limit, self.reset, _adapts)

    @property
    def shots_at_once(self) -> int:
        return self.inner_batch_size

    def _why_one_episode(self) -> str:
        return "ANML adapts the encoder, so its episodes can't share a pass through it"

    def check(self, run: Facts) -> Iterator[Mistake]:
        if not run.has_gate:
            yield Mistake.at("pretrain.kind", "ANML needs model.gate, the gating network's layers")
        if run.has_batch_norm:
            yield Mistake.at("model.encoder", "ANML's inner loop can't use batch normalisation")
        if self.precision == "bf16" or self.compile:
            yield Mistake.at("pretrain.kind", "ANML's inner loop supports neither bf16 nor compile")
        yield from super().check(run)


def _adapts(parameter: str) -> bool:
    return not parameter.startswith("encoder.gate.")
