"""OML as the paper writes it. It serves any head, and is the measure of the paths in `fast/`."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.func import functional_call

from oml_runner.learning.criteria import Criterion

Pair = tuple[Tensor, Tensor]
Weights = dict[str, Tensor]


def oml_loss(
    head: nn.Module, trajectory: Iterable[Pair], query: Pair, lr: float, criterion: Criterion
) -> Tensor:
    """The query loss after SGD on the head. The inputs are the encoder's features, so the
    gradient reaches both the encoder and the head's starting weights."""
    weights: Weights = dict(head.named_parameters())
    buffers = {name: buffer.clone() for name, buffer in head.named_buffers()}
    weights = inner_loop(head, weights, buffers, trajectory, lr, criterion)
    features, targets = query
    return criterion.mean(functional_call(head, (weights, buffers), features), targets)


def inner_loop(
    head: nn.Module,
    weights: Weights,
    buffers: Weights,
    trajectory: Iterable[Pair],
    lr: float | Tensor,
    criterion: Criterion,
) -> Weights:
    """The weights after one SGD step on each batch. The head itself isn't changed."""
    with torch.enable_grad():
        weights = {
            n: w if w.requires_grad else w.detach().requires_grad_() for n, w in weights.items()
        }
        for features, targets in trajectory:
            loss = criterion.mean(functional_call(head, (weights, buffers), features), targets)
            # Keeping the gradients in the graph is what makes OML second order.
            gradients = torch.autograd.grad(
                loss, list(weights.values()), create_graph=True, materialize_grads=True
            )
            weights = {n: w - lr * g for (n, w), g in zip(weights.items(), gradients, strict=True)}
    return weights
