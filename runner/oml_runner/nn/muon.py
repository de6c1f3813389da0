"""Muon (Jordan et al. 2024), which steps a matrix about equally far in all its directions.

`torch.optim.Muon` takes no convolutions, and always works in bf16, which is very slow on most CPUs.
"""

import math

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_ITERATIONS = 5
_QUINTIC = (3.4445, -4.7750, 2.0315)
"""The coefficients of s, s³ and s⁵, in a polynomial that drives singular values s towards 1."""
_ADAMS_STEP = 0.2
"""How far Adam typically moves a weight, in units of its rate (Liu et al. 2025)."""
_LEAST_NORM = 1e-7
_MAPS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values moved near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T  # A wide matrix has the smaller Gram matrix.
    first, third, fifth = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=_LEAST_NORM)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix


def suited_weights(encoder: nn.Module) -> set[Tensor]:
    """Return the weights of the linear maps and convolutions. Embeddings do better under Adam."""
    return {module.weight for module in encoder.modules() if isinstance(module, _MAPS)}


class Muon:
    def __init__(self, weights: list[Tensor], weight_decay: float) -> None:
        self._weights, self._weight_decay = weights, weight_decay
        self._means = [torch.zeros_like(weight) for weight in weights]

    def state(self) -> list[Tensor]:
        return self._means

    def tensors(self) -> list[Tensor]:
        return self._means

    def step(self, gradients: list[Tensor], lr: float | Tensor) -> None:
        for weight, gradient, mean in zip(self._weights, gradients, self._means, strict=True):
            mean.lerp_(gradient, 1 - _MOMENTUM)
            direction = orthogonalised(gradient.lerp(mean, _MOMENTUM).flatten(1))
            # At this size, Adam's rate and weight decay suit Muon too.
            size = _ADAMS_STEP * math.sqrt(max(direction.shape))
            weight.mul_(1 - lr * self._weight_decay)
            weight.sub_(direction.reshape_as(weight) * (lr * size))
