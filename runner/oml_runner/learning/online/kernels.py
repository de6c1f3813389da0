"""Online SGD and Adam on a linear classifier, one sample at a time, compiled for the CPU.

Such a step is bound by memory and by the overhead of small operations. These loops visit a weight
once a step: they never store the gradient, and take the next step's logits on the way.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oml_runner.learning.adam import BETAS, EPSILON, Adam

Array = NDArray[Any]

# Sums may be reordered, for vector instructions. Infinities and NaNs keep their meaning.
_FAST_MATH = {"reassoc", "contract"}


def sgd(weights: list[Tensor], inputs: Tensor, labels: Tensor, lr: Tensor) -> None:
    """Take each copy of `weights` in place through its `inputs` [copy, step, feature]."""
    _use_torch_threads()
    _sgd(*(w.numpy() for w in weights), *(t.contiguous().numpy() for t in (inputs, labels, lr)))


def adam(optimizer: Adam, inputs: Tensor, labels: Tensor, lr: float) -> None:
    """The same for the copies that `optimizer` holds."""
    _use_torch_threads()
    steps = optimizer.steps.item() + np.arange(1, labels.shape[1] + 1)
    # Both bias corrections, moved out of the loop over weights.
    root = np.sqrt(1 - BETAS[1] ** steps)
    schedule = np.stack([lr * root / (1 - BETAS[0] ** steps), EPSILON * root], axis=1)
    features = inputs.contiguous().numpy()
    constants = np.array([*BETAS, *(1 - beta for beta in BETAS)], features.dtype)
    tensors = (*optimizer.weights, *optimizer.means, *optimizer.squares)
    for copy, wanted in enumerate(labels.contiguous().numpy()):
        state = tuple(tensor[copy].numpy() for tensor in tensors)
        _adam(state, features[copy], wanted, schedule.astype(features.dtype), constants)
    optimizer.steps.add_(labels.shape[1])


def _use_torch_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # numba may share torch's OpenMP runtime, and resets its thread count when it starts.
    torch.set_num_threads(threads)


@numba.njit(parallel=True, fastmath=_FAST_MATH, error_model="numpy", cache=True)
def _sgd(weights: Array, biases: Array, features: Array, labels: Array, rates: Array) -> None:
    steps = labels.shape[1]
    for copy in numba.prange(len(weights)):
        weight, bias = weights[copy], biases[copy]
        logits = _logits(weight, bias, features[copy, 0])
        for step in range(steps):
            slopes = _slopes(logits, labels[copy, step])
            seen, upcoming = features[copy, step], features[copy, min(step + 1, steps - 1)]
            for output in range(len(bias)):
                update = rates[copy] * slopes[output]
                bias[output] -= update
                w, logit = weight[output], bias[output]
                for i in range(len(w)):
                    w[i] = moved = w[i] - update * seen[i]
                    logit += moved * upcoming[i]
                logits[output] = logit


@numba.njit(parallel=True, fastmath=_FAST_MATH, error_model="numpy", cache=True)
def _adam(
    state: tuple[Array, ...], features: Array, labels: Array, schedule: Array, constants: Array
) -> None:
    weight, bias, mean, bias_mean, square, bias_square = state
    keep_mean, keep_square, new_mean, new_square = constants
    logits = _logits(weight, bias, features[0])
    for step in range(len(labels)):
        slopes = _slopes(logits, labels[step])
        rate, epsilon = schedule[step]
        seen, upcoming = features[step], features[min(step + 1, len(labels) - 1)]
        for output in numba.prange(len(bias)):
            slope = slopes[output]
            bias_mean[output] = keep_mean * bias_mean[output] + new_mean * slope
            bias_square[output] = keep_square * bias_square[output] + new_square * slope * slope
            bias[output] -= rate * bias_mean[output] / (np.sqrt(bias_square[output]) + epsilon)
            w, m, v, logit = weight[output], mean[output], square[output], bias[output]
            for i in range(len(w)):
                gradient = slope * seen[i]
                m[i] = keep_mean * m[i] + new_mean * gradient
                v[i] = keep_square * v[i] + new_square * gradient * gradient
                w[i] -= rate * m[i] / (np.sqrt(v[i]) + epsilon)
                logit += w[i] * upcoming[i]
            logits[output] = logit


@numba.njit(fastmath=_FAST_MATH, error_model="numpy", cache=True)
def _logits(weight: Array, bias: Array, features: Array) -> Array:
    logits = np.empty_like(bias)
    for output in range(len(bias)):
        logit = bias[output]
        for i in range(len(features)):
            logit += weight[output, i] * features[i]
        logits[output] = logit
    return logits


@numba.njit(fastmath=_FAST_MATH, error_model="numpy", cache=True)
def _slopes(logits: Array, label: int) -> Array:
    slopes: Array = np.exp(logits - logits.max())
    slopes /= slopes.sum()
    slopes[label] -= 1
    return slopes
