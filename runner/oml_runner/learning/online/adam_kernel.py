"""Online Adam on a linear classifier, compiled for the CPU.

Adam moves every weight at every step, so its cost is the traffic of three dense arrays. This loop
visits them once a step: it never stores the gradient, and takes the next logits on the way.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oml_runner.learning.adam import BETAS, EPSILON, Adam

Array = NDArray[Any]


def learn_linear(adam: Adam, inputs: Tensor, labels: Tensor, lr: float) -> None:
    """One step of `adam` on each of `inputs` [copy, step, feature], under cross-entropy."""
    steps = adam.steps.item() + np.arange(1, labels.shape[1] + 1)
    # Both bias corrections, moved out of the loop over weights.
    root = np.sqrt(1 - BETAS[1] ** steps)
    schedule = np.stack([lr * root / (1 - BETAS[0] ** steps), EPSILON * root], axis=1)
    features = inputs.contiguous().numpy()
    constants = np.array([*BETAS, *(1 - beta for beta in BETAS)], features.dtype)
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # numba may share torch's OpenMP runtime, and resets its thread count when it starts.
    torch.set_num_threads(threads)
    for copy, wanted in enumerate(labels.contiguous().numpy()):
        state = tuple(t[copy].numpy() for t in (*adam.weights, *adam.means, *adam.squares))
        _steps(state, features[copy], wanted, schedule.astype(features.dtype), constants)
    adam.steps.add_(labels.shape[1])


# Sums may be reordered, for vector instructions. Infinities and NaNs keep their meaning.
@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy", parallel=True, cache=True)
def _steps(
    state: tuple[Array, ...], features: Array, labels: Array, schedule: Array, constants: Array
) -> None:
    weight, bias, mean, bias_mean, square, bias_square = state
    keep_mean, keep_square, new_mean, new_square = constants
    logits, slopes = bias.copy(), np.empty_like(bias)
    for output in numba.prange(len(bias)):
        logit = bias[output]
        for i in range(weight.shape[1]):
            logit += weight[output, i] * features[0, i]
        logits[output] = logit
    for step in range(len(labels)):
        _softmax_slopes(logits, labels[step], slopes)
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


@numba.njit(error_model="numpy", cache=True)
def _softmax_slopes(logits: Array, label: int, slopes: Array) -> None:
    slopes[:] = np.exp(logits - logits.max())
    slopes /= slopes.sum()
    slopes[label] -= 1
