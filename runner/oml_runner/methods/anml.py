"""ANML (Beaulieu et al. 2020)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.methods.episodic import TrajectoryMethod
from oml_runner.methods.inner_loop import InnerLoopMethod
from oml_runner.methods.step import Step

if TYPE_CHECKING:
    from torch import Tensor


class Anml(InnerLoopMethod, TrajectoryMethod):
    """ANML: the inner loop adapts the encoder and the head, but not `model.gate`."""

    kind: Literal["anml"]

    def adapts(self, parameter: str) -> bool:
        return not parameter.startswith("encoder.gate.")

    def loss(self, step: Step) -> Tensor:
        """The convolutions adapt, so no features can be shared between the inner steps."""

        network, sample = step.network, step.sample
        assert network.encoder.gate is not None
        parts = sample.inputs, network.encoder.gate(sample.inputs), sample.targets
        support, (query_inputs, query_gates, query_targets) = zip(
            *map(self.split, parts), strict=True
        )
        body = nn.Body(network)
        call_body = nn.with_weights(body)
        steps = self.tasks * self.shots // self.inner_batch_size
        output_layer = nn.FactoredLayer(network.output_layer, steps, self.inner_batch_size)
        fast: dict[str, Tensor] = {
            name: weight
            for name, weight in body.named_parameters()
            if weight.requires_grad and self.adapts(name)
        }
        for inputs, gates, targets in zip(*map(self.in_steps, support), strict=True):
            with nn.FastInstanceNorms():
                features = call_body(fast, inputs, gates)
            with torch.set_grad_enabled(not self.first_order):
                slopes = step.criterion.gradient(output_layer.outputs(features), targets)
                # With the rate already in it, each gradient below is its weight's whole change.
                at_features = output_layer.descend(
                    features, slopes * (-self.inner_lr / len(slopes))
                )
            changes = torch.autograd.grad(
                features,
                list(fast.values()),
                at_features,
                create_graph=not self.first_order,
                retain_graph=True,
                materialize_grads=True,
            )
            # One launch for all the weights, as in torch's own optimisers.
            fast = dict(zip(fast, torch._foreach_add(list(fast.values()), changes), strict=True))
        outputs = output_layer.finish(call_body(fast, query_inputs, query_gates))
        return step.criterion.mean(outputs * self.logit_scale, query_targets)

    def check(self, run: Facts) -> Iterator[Mistake]:
        if not run.has_gate:
            yield Mistake.at("pretrain.kind", "ANML needs model.gate, the gating network's layers")
        if run.has_batch_norm:
            yield Mistake.at("model.encoder", "ANML's inner loop can't use batch normalisation")
        if self.precision == "bf16" or self.compile:
            yield Mistake.at("pretrain.kind", "ANML's inner loop supports neither bf16 nor compile")
        yield from super().check(run)
