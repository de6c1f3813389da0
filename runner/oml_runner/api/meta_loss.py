"""OML's meta-objective for your own modules."""

from numbers import Integral

import torch
from torch import Tensor, nn

from oml_runner.api.given import as_tensor, blaming, require_module
from oml_runner.core.errors import InputError
from oml_runner.datasets.problem import Batch
from oml_runner.methods.oml import InnerLoop
from oml_runner.nn.criteria import Criterion, CrossEntropy, SquaredError
from oml_runner.nn.online_layers import is_dense

Pair = tuple[Tensor, Tensor]


def oml_loss(
    encoder: nn.Module,
    head: nn.Module,
    trajectory: Pair,
    query: Pair,
    *,
    inner_lr: float,
    batch_size: int = 1,
) -> Tensor:
    """Return the query loss after SGD on `head` along `trajectory`, with OML's exact gradient.

    Both pairs are inputs [sample, ...] and targets. Integers [sample] mean cross-entropy, and
    floats [sample] or [sample, output] the mean squared error. `head` is any module, and isn't
    changed. An `nn.Linear`, or an `nn.Sequential` of them with `nn.ReLU` between, is fastest.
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
        if targets.shape[1:] != query_targets.shape[1:]:
            raise InputError("Give the trajectory and the query targets of the same size.")
        with blaming(f"the encoder fails on {inputs.dtype} inputs of shape {list(inputs.shape)}"):
            features = encoder(torch.cat([inputs, query_inputs])).flatten(1)
            learned, asked = features.split([len(inputs), len(query_inputs)])
        dtype = features.dtype if targets.is_floating_point() else torch.int64
        targets, wanted = (
            t.to(features.device, dtype, copy=True) for t in (targets, query_targets)
        )
        steps = Batch(learned, targets).map(lambda rows: torch.unflatten(rows, 0, (-1, batch_size)))
        with blaming(f"the head fails on {features.shape[1]} features"):
            return _adapted_loss(head, steps, Batch(asked, wanted), float(inner_lr))


def _as_pair(given: Pair, name: str) -> Pair:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{name} should be a pair of inputs and targets.")
    inputs, targets = (as_tensor(part, name) for part in given)
    if not inputs.ndim or not len(inputs):
        raise InputError(f"{name} has no samples.")
    if targets.numel() == len(inputs):
        return inputs, targets.flatten()
    if targets.shape[:1] != inputs.shape[:1] or not (
        targets.is_floating_point() and targets.numel()
    ):
        raise InputError("Give one target for each input: an integer, a float or a row of floats.")
    return inputs, targets.flatten(1)


def _adapted_loss(head: nn.Module, steps: Batch, query: Batch, lr: float) -> Tensor:
    regression = steps.targets.is_floating_point()
    criterion: Criterion = SquaredError() if regression else _CheckedCrossEntropy()
    if is_dense(head):  # The fast path takes no loss of the trajectory, which would check it.
        *_, bias = head.parameters()
        if regression:
            SquaredError.require_outputs(len(bias), query.targets[0].numel())
        else:
            _require_labels(steps.targets, len(bias))
    buffers = {name: buffer.clone() for name, buffer in head.named_buffers()}
    loop = InnerLoop(head, criterion, lr, buffers=buffers)
    outputs = loop.predict_after(steps.map(lambda rows: rows[None]), query.inputs[None])
    return criterion.mean(outputs.squeeze(0), query.targets)


class _CheckedCrossEntropy(CrossEntropy):
    """It checks the labels, since a head's number of outputs may show only when it runs."""

    def mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        _require_labels(targets, outputs.shape[-1])
        return super().mean(outputs, targets)


def _require_labels(labels: Tensor, outputs: int) -> None:
    if len(stray := labels[(labels < 0) | (labels >= outputs)]):
        raise InputError(
            f"The label {int(stray[0])} has no output. A head with {outputs} outputs takes "
            f"labels from 0 to {outputs - 1}."
        )
