"""OML as the paper writes it. It serves any head, and is the measure of the paths in `fast/`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from oml_runner.nn.calling import with_weights
from oml_runner.nn.criteria import Criterion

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
    return criterion.mean(with_weights(head)(weights | buffers, features.clone()), targets)


def inner_loop(
    head: nn.Module,
    weights: Weights,
    buffers: Weights,
    trajectory: Iterable[Pair],
    lr: float | Tensor,
    criterion: Criterion,
) -> Weights:
    """The weights after one SGD step on each batch. The head itself isn't changed."""
    call = with_weights(head)
    # Of the kernels of attention, only the plain one has a second gradient.
    with torch.enable_grad(), differentiable_kernels(head), sdpa_kernel(SDPBackend.MATH):
        weights = {
            n: w if w.requires_grad else w.detach().requires_grad_() for n, w in weights.items()
        }
        for features, targets in trajectory:
            # A copy, in case the head works in place.
            outputs = call(weights | buffers, features.clone())
            loss = criterion.mean(outputs, targets)
            # Keeping the gradients in the graph is what makes OML second order.
            gradients = torch.autograd.grad(
                loss, list(weights.values()), create_graph=True, materialize_grads=True
            )
            weights = {n: w - lr * g for (n, w), g in zip(weights.items(), gradients, strict=True)}
    return weights


@contextmanager
def differentiable_kernels(module: nn.Module) -> Iterator[None]:
    """cuDNN's recurrent layers have no gradient in evaluation mode, and no second one at all."""
    with ExitStack() as stack:
        if any(isinstance(part, nn.RNNBase) for part in module.modules()):
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        yield
