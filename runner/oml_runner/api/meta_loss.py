"""OML's meta-objective for your own modules."""

import torch
from torch import Tensor, nn

from oml_runner.errors import InputError
from oml_runner.learning import textbook
from oml_runner.learning.criteria import Criterion, CrossEntropy, SquaredError
from oml_runner.learning.fast import head_sgd
from oml_runner.learning.online.heads import is_dense
from oml_runner.learning.textbook import Pair


def oml_loss(
    encoder: nn.Module,
    head: nn.Module,
    trajectory: Pair,
    query: Pair,
    *,
    inner_lr: float,
    batch_size: int = 1,
) -> Tensor:
    """The query loss after SGD on `head` along `trajectory`. Its gradient is OML's, second order.

    Both pairs are inputs [sample, ...] and targets [sample]. Integer targets mean cross-entropy,
    and floats the squared error of a single output. `head` is any module, and isn't changed. An
    `nn.Linear`, or an `nn.Sequential` of them with `nn.ReLU` between, takes the fast path.
    """
    (inputs, targets), (query_inputs, query_targets) = trajectory, query
    if len(inputs) % batch_size:
        raise InputError(f"batch_size must divide the trajectory's {len(inputs)} samples.")
    if targets.numel() != len(inputs) or query_targets.numel() != len(query_inputs):
        raise InputError("Give one target for each input.")
    if isinstance(inner_lr, Tensor):
        raise InputError("inner_lr must be a number. It can't be learned through this function.")
    features = encoder(torch.cat([inputs, query_inputs])).flatten(1)
    learned, asked = features.split([len(inputs), len(query_inputs)])
    regression = targets.is_floating_point()
    criterion: Criterion = SquaredError() if regression else CrossEntropy()
    dtype = features.dtype if regression else torch.int64
    steps = learned.unflatten(0, (-1, batch_size)), targets.reshape(-1, batch_size).to(dtype)
    wanted = query_targets.flatten().to(dtype)
    if not is_dense(head):
        batches = zip(*steps, strict=True)
        return textbook.oml_loss(head, batches, (asked, wanted), inner_lr, criterion)
    weights = [weight[None] for weight in head.parameters()]
    if regression:
        SquaredError.require_one_output(weights[-1].numel())
    outputs = head_sgd.predict_after(
        weights, steps[0][None], steps[1][None], asked[None], inner_lr, criterion
    )
    return criterion.mean(outputs, wanted[None])
