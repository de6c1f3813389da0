"""OML's meta-objective for your own modules."""

from numbers import Integral

import torch
from torch import Tensor, nn

from oml_runner.api.given import as_tensor, blaming, require_module
from oml_runner.core.errors import InputError
from oml_runner.nn import textbook
from oml_runner.nn.criteria import Criterion, CrossEntropy, SquaredError
from oml_runner.nn.fast import head_sgd
from oml_runner.nn.online_layers import is_dense
from oml_runner.nn.textbook import Pair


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
    require_module(encoder, "encoder")
    require_module(head, "head")
    if isinstance(inner_lr, Tensor):
        raise InputError("inner_lr must be a number. It can't be learned through this function.")
    wants_gradient = torch.is_grad_enabled()
    # The inner loop needs gradients even where the caller has turned them off.
    with torch.inference_mode(False), torch.set_grad_enabled(wants_gradient):
        inputs, targets = _as_pair(trajectory, "trajectory")
        query_inputs, query_targets = _as_pair(query, "query")
        if not isinstance(batch_size, Integral) or batch_size < 1 or len(inputs) % batch_size:
            raise InputError(f"batch_size must divide the trajectory's {len(inputs)} samples.")
        if not targets.is_floating_point() and (query_targets != query_targets.long()).any():
            raise InputError("Give both targets as floats for regression, or both as integers.")
        with blaming(f"the encoder fails on {inputs.dtype} inputs of shape {list(inputs.shape)}"):
            features = encoder(torch.cat([inputs, query_inputs])).flatten(1)
            learned, asked = features.split([len(inputs), len(query_inputs)])
        dtype = features.dtype if targets.is_floating_point() else torch.int64
        targets, wanted = (
            t.to(features.device, dtype, copy=True) for t in (targets, query_targets)
        )
        steps = learned.unflatten(0, (-1, batch_size)), targets.view(-1, batch_size)
        with blaming(f"the head fails on {features.shape[1]} features"):
            return _adapted_loss(head, steps, (asked, wanted), float(inner_lr))


def _as_pair(given: Pair, name: str) -> Pair:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{name} should be a pair of inputs and targets.")
    inputs, targets = (as_tensor(part, name) for part in given)
    if not inputs.ndim or not len(inputs):
        raise InputError(f"{name} has no samples.")
    if targets.numel() != len(inputs):
        raise InputError("Give one target for each input.")
    return inputs, targets.flatten()


def _adapted_loss(head: nn.Module, steps: Pair, query: Pair, lr: float) -> Tensor:
    regression = steps[1].is_floating_point()
    if not is_dense(head):
        checked: Criterion = SquaredError() if regression else _CheckedCrossEntropy()
        return textbook.oml_loss(head, zip(*steps, strict=True), query, lr, checked)
    weights = [weight[None] for weight in head.parameters()]
    if regression:
        SquaredError.require_one_output(weights[-1].numel())
    else:
        _require_labels(torch.cat([steps[1].flatten(), query[1]]), weights[-1].numel())
    criterion: Criterion = SquaredError() if regression else CrossEntropy()
    outputs = head_sgd.predict_after(
        weights, steps[0][None], steps[1][None], query[0][None], lr, criterion
    )
    return criterion.mean(outputs, query[1][None])


class _CheckedCrossEntropy(CrossEntropy):
    """For a head whose number of outputs shows only when it runs."""

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        _require_labels(targets, outputs.shape[-1])
        return super().mean(outputs, targets)


def _require_labels(labels: Tensor, outputs: int) -> None:
    if len(stray := labels[(labels < 0) | (labels >= outputs)]):
        raise InputError(
            f"The label {int(stray[0])} has no output. A head with {outputs} outputs takes "
            f"labels from 0 to {outputs - 1}."
        )
