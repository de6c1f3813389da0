"""Online SGD and Adam on a linear classifier, one sample at a time, compiled for the CPU.

Such a step is bound by memory and by the overhead of small operations. These loops visit a weight
at most once a step: they never store the gradient, and take the next step's logits on the way.
"""

import numba
import numpy as np
from torch import Tensor

from oml_runner.nn.adam import BETAS, EPSILON, FusedAdam
from oml_runner.nn.fast.compiling import FAST_MATH, Array, compiled, use_torch_threads
from oml_runner.nn.fast.skipped_steps import MEAN_LEFT, SQUARE_LEFT, TERMS, TOP, tabulate

# Threads share out a fixed number of parts, so that their count doesn't change the order of sums.
_PARTS = 16
# Outputs that don't fill a vector register are updated one by one, which costs more than padding.
_LANES = 8


_tabulate = compiled(error_model="numpy")(tabulate)


def sgd(weights: list[Tensor], inputs: Tensor, labels: Tensor, lr: Tensor) -> None:
    """Take each copy of `weights` in place through its `inputs` [copy, step, feature]."""
    use_torch_threads()
    _sgd(*(w.numpy() for w in weights), *(t.contiguous().numpy() for t in (inputs, labels, lr)))


def adam(optimizer: FusedAdam, inputs: Tensor, labels: Tensor, lr: float) -> None:
    """Take the copies that `optimizer` holds through `inputs`. It stores matrices by feature."""
    use_torch_threads()
    steps = optimizer.steps[0].item() + np.arange(1, labels.shape[1] + 1)
    # Both bias corrections are made here, outside the loop over weights.
    root = np.sqrt(1 - BETAS[1] ** steps)
    schedule = np.stack([lr * root / (1 - BETAS[0] ** steps), EPSILON * root], axis=1)
    features = inputs.contiguous().numpy()
    schedule = schedule.astype(features.dtype)
    decays = np.array([*BETAS, *(1 - beta for beta in BETAS)], features.dtype)
    skips = _tabulate(schedule, BETAS)
    state = optimizer.weights, optimizer.means, optimizer.squares
    for copy, wanted in enumerate(labels.contiguous().numpy()):
        matrices = tuple(matrix[copy].T.numpy() for matrix, _ in state)
        biases = tuple(bias[copy].numpy() for _, bias in state)
        rows = (*matrices, *(bias[None] for bias in biases))
        fewest = wanted.max() + 2
        width = max(_distinct_outputs(array, fewest) for array in rows)
        width = min(width + -width % _LANES, len(biases[0]))
        _adam(matrices, biases, features[copy], wanted, schedule, skips, decays, width)
        for array in rows:
            array[:, width:] = array[:, width - 1 : width].copy()
    optimizer.steps.add_(labels.shape[1])


@compiled(parallel=True, fastmath=FAST_MATH, error_model="numpy")
def _sgd(weights: Array, biases: Array, features: Array, labels: Array, rates: Array) -> None:
    steps = labels.shape[1]
    for copy in numba.prange(len(weights)):
        weight, bias = weights[copy], biases[copy]
        logits = _logits(weight, bias, features[copy, 0])
        for step in range(steps):
            errors = _errors(logits, labels[copy, step])
            seen, upcoming = features[copy, step], features[copy, min(step + 1, steps - 1)]
            for output in range(len(bias)):
                update = rates[copy] * errors[output]
                bias[output] -= update
                w, logit = weight[output], bias[output]
                for i in range(len(w)):
                    w[i] = moved = w[i] - update * seen[i]
                    logit += moved * upcoming[i]
                logits[output] = logit


@compiled()
def _distinct_outputs(rows: Array, at_least: int) -> int:
    """Return how many columns come before those that only repeat the last of them.

    In a head that started at zero, the outputs of classes yet to come are all alike. They stay so
    until their turn, so one of them can stand for the rest.
    """
    width = min(at_least, len(rows[0]))
    for row in rows:
        while width < len(row) and not _all_alike(row[width - 1 :]):
            width += 1
    return width


@compiled(forceinline=True)
def _all_alike(values: Array) -> bool:
    # Without an early exit, the loop compiles to vector instructions.
    alike, first = True, values[0]
    for i in range(len(values)):
        alike &= values[i] == first
    return alike


@compiled(parallel=True, fastmath=FAST_MATH, error_model="numpy")
def _adam(
    matrices: tuple[Array, ...],
    biases: tuple[Array, ...],
    features: Array,
    labels: Array,
    schedule: Array,
    skips: tuple[Array, Array],
    decays: Array,
    width: int,
) -> None:
    """Skip a feature's weights while it is zero, and catch them up just before they are needed.

    Only the first `width` outputs are updated. The last of them stands for all later ones.
    """
    weight, mean, square = matrices
    table, longest = skips
    steps, units = features.shape
    errors, logits = np.zeros(width, weight.dtype), np.empty((_PARTS, width), weight.dtype)
    taken = np.zeros(units, np.int64)
    for step in range(steps + 1):
        for part in numba.prange(_PARTS):
            logit = logits[part]
            logit[:] = 0
            for i in range(units * part // _PARTS, units * (part + 1) // _PARTS):
                if step and features[step - 1, i]:
                    seen = features[step - 1, i]
                    _learn(weight[i], mean[i], square[i], errors, seen, schedule[step - 1], decays)
                    taken[i] = step
                while taken[i] < step and (step == steps or features[step, i]):
                    length = min(step - taken[i], longest[taken[i]])
                    _catch_up(weight[i, :width], mean[i], square[i], table[taken[i], length - 1])
                    taken[i] += length
                if step < steps and features[step, i]:
                    _add(logit, weight[i], features[step, i])
        if step < steps:
            errors[:] = _bias_step(biases, logits, labels[step], schedule[step], decays)


@compiled(fastmath=FAST_MATH, error_model="numpy")
def _bias_step(
    biases: tuple[Array, ...], logits: Array, label: int, rates: Array, decays: Array
) -> Array:
    """Join the parts of the logits, update the bias, and return the errors."""
    bias, mean, square = biases
    width = logits.shape[1]
    errors: Array = _errors(bias[:width] + logits.sum(axis=0), label, len(bias) - width)
    _learn(bias, mean, square, errors, bias.dtype.type(1), rates, decays)
    return errors


@compiled(fastmath=FAST_MATH, error_model="numpy", forceinline=True)
def _learn(
    w: Array, m: Array, v: Array, errors: Array, seen: float, rates: Array, decays: Array
) -> None:
    keep_mean, keep_square, new_mean, new_square = decays[0], decays[1], decays[2], decays[3]
    rate, epsilon = rates[0], rates[1]
    for o in range(len(errors)):
        gradient = errors[o] * seen
        m[o] = mean = keep_mean * m[o] + new_mean * gradient
        v[o] = square = keep_square * v[o] + new_square * gradient * gradient
        w[o] -= rate * mean / (np.sqrt(square) + epsilon)


@compiled(fastmath=FAST_MATH, error_model="numpy", forceinline=True)
def _catch_up(w: Array, m: Array, v: Array, skip: Array) -> None:
    """Take all the steps of one tabulated skip."""
    mean_left, square_left, top = skip[MEAN_LEFT], skip[SQUARE_LEFT], skip[TOP]
    for o in range(len(w)):
        q = w.dtype.type(1) / (np.sqrt(v[o]) + top)
        polynomial = skip[TERMS - 1]
        for term in range(TERMS - 2, -1, -1):
            polynomial = polynomial * (top * q) + skip[term]
        w[o] -= m[o] * q * polynomial
        m[o] *= mean_left
        v[o] *= square_left


@compiled(fastmath=FAST_MATH, error_model="numpy", forceinline=True)
def _add(total: Array, row: Array, factor: float) -> None:
    for o in range(len(total)):
        total[o] += factor * row[o]


@compiled(fastmath=FAST_MATH, error_model="numpy")
def _logits(weight: Array, bias: Array, features: Array) -> Array:
    logits = np.empty_like(bias)
    for output in range(len(bias)):
        logit = bias[output]
        for i in range(len(features)):
            logit += weight[output, i] * features[i]
        logits[output] = logit
    return logits


@compiled(fastmath=FAST_MATH, error_model="numpy")
def _errors(logits: Array, label: int, repeats: int = 0) -> Array:
    """Return the softmax less the one-hot, where `repeats` further outputs have the last logit."""
    errors: Array = np.exp(logits - logits.max())
    errors /= errors.sum() + logits.dtype.type(repeats) * errors[-1]
    errors[label] -= 1
    return errors
