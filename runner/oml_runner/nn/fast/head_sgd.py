"""SGD on a ReLU head without forming the weights of each step. Exact, and differentiable.

After some steps a layer is `W - sum_i u_i a_i^T`, where `a_i` is an input (with a 1 for the bias)
and `u_i` the rate times the loss gradient at the output. Its output on `a` is therefore
`W a - sum_i (a_i . a) u_i`. The factors are kept for a chunk of rows, then folded into `W`.

Every tensor leads with a dimension of independent copies. `weights` alternates each layer's matrix
[copy, output, input] and bias [copy, output]. `inputs` are [copy, step, batch, feature], `targets`
are [copy, step, batch] or [copy, step, batch, output], and `lr` is one number or [copy].
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from oml_runner.nn.criteria import Criterion, CrossEntropy, SquaredError
from oml_runner.nn.fast import mlp_sgd
from oml_runner.nn.fast.recurrences import least_mean_squares, softmaxes

Weights = Sequence[Tensor]
Factors = tuple[Tensor, Tensor]
"""A layer's inputs [copy, row, input] and updates [copy, row, output]."""

CHUNK_ROWS = 64
_DENSE_SAMPLES = 8
_CACHED_WEIGHTS = 2**20


def activations(weights: Weights, inputs: Tensor) -> list[Tensor]:
    """Return each layer's input, then the outputs, for `inputs` [copy, row, feature]."""
    found = [inputs]
    for at in range(0, len(weights), 2):
        outputs = _affine(weights[at], weights[at + 1], found[-1])
        found.append(outputs if at + 2 == len(weights) else outputs.relu())
    return found


def predict(weights: Weights, inputs: Tensor) -> Tensor:
    return activations(weights, inputs)[-1]


def descend(
    weights: Weights, inputs: Tensor, targets: Tensor, lr: float | Tensor, criterion: Criterion
) -> list[Tensor]:
    """Return the weights after one SGD step on the mean loss of each batch."""
    rate = _per_sample(lr, inputs)
    is_one_row = len(weights) == 2 and weights[1].shape[1] == 1
    if is_one_row and isinstance(criterion, SquaredError) and not rate.requires_grad:
        # With one output the weights are a single row, and cheaper to update than any factors.
        start = torch.cat([weights[0], weights[1][..., None]], 2)
        end = least_mean_squares(start, inputs, targets, 2 * rate)
        return [end[..., :-1], end[..., -1]]
    if (
        len(weights) > 2
        and not targets.requires_grad
        and _prefers_dense_steps(weights, inputs, targets)
    ):
        return mlp_sgd.descend(weights, inputs, targets, rate, criterion)
    for chunk in _chunks(inputs, targets):
        weights = _after_chunk(weights, *chunk, rate, criterion)
    return list(weights)


def is_training(weights: Weights, inputs: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*weights, inputs))


def _prefers_dense_steps(weights: Weights, inputs: Tensor, targets: Tensor) -> bool:
    # Dense steps take a third of the operations, but rewrite every weight. That is too dear for
    # an evaluation's many copies, and on a CPU for a few samples, unless its cache holds them all.
    few_samples = inputs.is_cpu and inputs.shape[2] < _DENSE_SAMPLES
    is_small = sum(weight.numel() for weight in weights) <= _CACHED_WEIGHTS
    # One episode with one target a sample keeps to the factors, and so to their rounding.
    is_plain = len(inputs) == 1 and targets.ndim == 3
    return is_training(weights, inputs) and (not few_samples or (is_small and not is_plain))


def predict_after(
    weights: Weights,
    inputs: Tensor,
    targets: Tensor,
    queries: Tensor,
    lr: float | Tensor,
    criterion: Criterion,
) -> Tensor:
    """Return `predict(descend(...), queries)`, without forming a linear classifier's weights."""
    if len(weights) > 2 or not isinstance(criterion, CrossEntropy):
        return predict(descend(weights, inputs, targets, lr, criterion), queries)
    rate = _per_sample(lr, inputs)
    *earlier, (last_inputs, last_targets) = _chunks(inputs, targets)
    for chunk in earlier:
        weights = _after_chunk(weights, *chunk, rate, criterion)
    learned = last_inputs.flatten(1, 2)
    rows, sizes = torch.cat([learned, queries], 1), [learned.shape[1], queries.shape[1]]
    outputs, query_outputs = _affine(weights[0], weights[1], rows).split_with_sizes(sizes, 1)
    gram, query_gram = _gram(rows, learned).split_with_sizes(sizes, 1)
    updates = _softmax_updates(outputs, gram, last_targets, rate)
    return torch.baddbmm(query_outputs, query_gram, updates, alpha=-1)


def _per_sample(lr: float | Tensor, inputs: Tensor) -> Tensor:
    rates = lr.view(-1) if isinstance(lr, Tensor) else inputs.new_full((1,), lr)
    return rates[:, None, None] / inputs.shape[2]


def _chunks(inputs: Tensor, targets: Tensor) -> list[tuple[Tensor, Tensor]]:
    steps = max(1, CHUNK_ROWS // inputs.shape[2])
    if steps >= inputs.shape[1]:
        return [(inputs, targets)]
    return list(zip(torch.split(inputs, steps, 1), torch.split(targets, steps, 1), strict=True))


def _affine(matrix: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    if len(matrix) == 1:
        # Unlike the batched product's, this one's gradient has the matrix's own layout.
        return torch.nn.functional.linear(inputs, matrix.squeeze(0), bias.squeeze(0))
    return torch.baddbmm(bias[:, None], inputs, matrix.mT)


def _gram(rows: Tensor, columns: Tensor) -> Tensor:
    return torch.bmm(rows, columns.mT) + 1


def _after_chunk(
    weights: Weights, inputs: Tensor, targets: Tensor, rate: Tensor, criterion: Criterion
) -> list[Tensor]:
    rows = inputs.flatten(1, 2)
    outputs, gram = _affine(weights[0], weights[1], rows), _gram(rows, rows)
    if len(weights) == 2 and isinstance(criterion, CrossEntropy):
        factors = [(rows, _softmax_updates(outputs, gram, targets, rate))]
    elif len(weights) == 2 and isinstance(criterion, SquaredError):
        factors = [(rows, _linear_updates(outputs, gram, targets, rate))]
    else:
        factors = _deep_factors(weights, rows, outputs, gram, targets, rate, criterion)
    folded = []
    for matrix, bias, (seen, updates) in zip(weights[::2], weights[1::2], factors, strict=True):
        folded += [torch.baddbmm(matrix, updates.mT, seen, alpha=-1), bias - updates.sum(1)]
    return folded


def _influence(gram: Tensor, batch: int, rate: Tensor) -> Tensor:
    """Return how far each row's gradient moves the outputs of the rows in later batches."""
    step = torch.arange(gram.shape[1], device=gram.device) // batch
    return gram * ((step[:, None] > step) * rate)


def _linear_updates(outputs: Tensor, gram: Tensor, targets: Tensor, rate: Tensor) -> Tensor:
    """Return each row's update of a linear regression, whose errors solve a triangular system."""
    rate = 2 / outputs.shape[2] * rate
    influence, errors = (
        _influence(gram, targets.shape[2], rate),
        outputs - targets.reshape_as(outputs),
    )
    solved: Tensor = torch.linalg.solve_triangular(
        influence, errors, upper=False, unitriangular=True
    )
    return rate * solved


def _softmax_updates(outputs: Tensor, gram: Tensor, targets: Tensor, rate: Tensor) -> Tensor:
    """Return each row's update of a linear classifier, from `outputs` at the chunk's start."""
    batch, targets = targets.shape[2], targets.flatten(1)
    influence = _influence(gram, batch, rate)
    # A gradient is the softmax less the one-hot. The one-hots' part is known beforehand.
    outputs = outputs.scatter_add(2, targets[:, None].expand_as(influence), influence)
    updates = rate * softmaxes(outputs, influence, batch)
    return updates.scatter_add_(2, targets[..., None], -rate.expand(*targets.shape, 1))


def _deep_factors(
    weights: Weights,
    rows: Tensor,
    first_outputs: Tensor,
    first_gram: Tensor,
    targets: Tensor,
    rate: Tensor,
    criterion: Criterion,
) -> list[Factors]:
    """Backpropagate step by step through layers that are each a matrix and its factors."""
    batch = targets.shape[2]
    later = list(zip(weights[2::2], weights[3::2], strict=True))
    first_updates = first_outputs[:, :0]
    factors = [(matrix[:, :0], matrix.mT[:, :0]) for matrix, _ in later]
    steps = zip(
        torch.split(first_outputs, batch, 1),
        torch.split(first_gram, batch, 1),
        targets.unbind(1),
        strict=True,
    )
    for outputs, gram, wanted in steps:
        past = first_updates.shape[1]
        outputs = torch.baddbmm(outputs, gram[..., :past], first_updates, alpha=-1)
        hidden = []
        for (matrix, bias), (seen, updates) in zip(later, factors, strict=True):
            hidden.append(inputs := outputs.relu())
            outputs = _affine(matrix, bias, inputs)
            outputs = torch.baddbmm(outputs, _gram(inputs, seen), updates, alpha=-1)
        update = rate * criterion.gradient(outputs, wanted)
        for layer in reversed(range(len(later))):
            seen, updates = factors[layer]
            factors[layer] = (torch.cat([seen, hidden[layer]], 1), torch.cat([updates, update], 1))
            back = torch.baddbmm(update @ later[layer][0], update @ updates.mT, seen, alpha=-1)
            update = back * (hidden[layer] > 0)
        first_updates = torch.cat([first_updates, update], 1)
    return [(rows, first_updates), *factors]
