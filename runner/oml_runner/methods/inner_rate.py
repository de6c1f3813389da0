"""Find an inner rate that suits the scale of a new network's features."""

from __future__ import annotations

import logging
from collections.abc import Callable

from oml_runner import nn
from oml_runner.core.lazy import torch
from oml_runner.core.seeds import seeded_globals
from oml_runner.datasets.problem import Problem

log = logging.getLogger("oml_runner")
_SAMPLES = 16


def limited_rate(
    rate: float, limit: float, network: nn.Network, problem: Problem, adapts: Callable[[str], bool]
) -> float:
    """Return `rate`, or less if a step would move an output by over `limit` times its gradient.

    A step moves it by the rate times the squared length of its gradient with respect to the
    weights that adapt. For a linear head, that is the squared length of the features, plus 1.
    """
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    adapted = [weight.requires_grad_() for name, weight in weights.items() if adapts(name)]
    # The buffers are copied, so that batch normalisation's statistics stay as they are.
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    modes = {module: module.training for module in network.modules()}
    try:
        # This is no training step, but batch normalisation has no statistics of its own yet.
        for module in modes:
            module.training &= "BatchNorm" in type(module).__name__
        with seeded_globals("inner rate"), nn.differentiable_kernels(network):
            outputs = nn.with_weights(network)(weights | buffers, problem.training_inputs(_SAMPLES))
    finally:
        for module, training in modes.items():
            module.training = training
    total = 0.0
    for output in outputs[:, 0]:
        gradients = torch.autograd.grad(output, adapted, retain_graph=True, materialize_grads=True)
        total += sum(float(gradient.double().square().sum()) for gradient in gradients)
    if not rate * total > limit * len(outputs):
        return rate
    # The rate is rounded, so that a run that resumes on another machine finds the same one.
    rate = float(f"{limit * len(outputs) / total:.2g}")
    log.info("inner_lr_limit lowers the inner rate to %g", rate)
    return rate
