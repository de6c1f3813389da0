"""ANML (Beaulieu et al. 2020)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from oml_runner.kinds.methods.episodic import TrajectoryMethod
from oml_runner.kinds.methods.inner_loop import InnerLoopMethod
from oml_runner.kinds.mistakes import Mistake

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.kinds.configs import RunConfig
    from oml_runner.learning.training.step import Step


class Anml(InnerLoopMethod, TrajectoryMethod):
    """ANML: the inner loop adapts the encoder and the head, but not `model.gate`."""

    kind: Literal["anml"]

    def adapts(self, parameter: str) -> bool:
        return not parameter.startswith("encoder.gate.")

    def loss(self, step: Step) -> Tensor:
        """The convolutions adapt, so no features can be shared between the inner steps."""
        import torch

        from oml_runner.learning.calling import with_weights
        from oml_runner.learning.encoders.network import Body
        from oml_runner.learning.fast.factored_layer import FactoredLayer
        from oml_runner.learning.fast.instance_norm import FastInstanceNorms

        network, sample = step.network, step.sample
        assert network.encoder.gate is not None
        parts = sample.inputs, network.encoder.gate(sample.inputs), sample.targets
        support, (query_inputs, query_gates, query_targets) = zip(
            *map(self.split, parts), strict=True
        )
        body = Body(network)
        call_body = with_weights(body)
        steps = self.tasks * self.shots // self.inner_batch_size
        output_layer = FactoredLayer(network.output_layer, steps, self.inner_batch_size)
        fast: dict[str, Tensor] = {
            name: weight
            for name, weight in body.named_parameters()
            if weight.requires_grad and self.adapts(name)
        }
        for inputs, gates, targets in zip(*map(self.in_steps, support), strict=True):
            with FastInstanceNorms():
                features = call_body(fast, inputs, gates)
            with torch.set_grad_enabled(not self.first_order):
                slopes = step.criterion.slope(output_layer.outputs(features), targets)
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

    def check(self, run: RunConfig) -> Iterator[Mistake]:
        if not run.model.gate:
            yield Mistake.at("pretrain.kind", "ANML needs model.gate, the gating network's layers")
        if any(layer.batch_norm for layer in run.encoder_layers):
            yield Mistake.at("model.encoder", "ANML's inner loop can't use batch normalisation")
        if self.precision == "bf16" or self.compile:
            yield Mistake.at("pretrain.kind", "ANML's inner loop supports neither bf16 nor compile")
        yield from super().check(run)
