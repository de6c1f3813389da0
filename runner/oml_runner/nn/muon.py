"""Muon (Jordan et al. 2024), which steps a matrix about equally far in all its directions.

`torch.optim.Muon` takes no convolutions, and works in bf16, which is very slow on most CPUs.
"""

import math

import torch
from torch import Tensor, nn

from oml_runner.nn.adam import FusedAdam, copy_into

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


class Muon:
    """Muon on the encoder's linear and convolutional weights, and Adam on all other `weights`."""

    def __init__(self, weights: list[Tensor], weight_decay: float, encoder: nn.Module) -> None:
        maps = {id(module.weight) for module in encoder.modules() if isinstance(module, _MAPS)}
        self._is_matrix = [id(weight) in maps for weight in weights]
        self._matrices, others = self._parted([weight.detach() for weight in weights])
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(matrix) for matrix in self._matrices]
        self._adam = FusedAdam(others, weight_decay) if others else None

    def _parted(self, tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        marked = list(zip(tensors, self._is_matrix, strict=True))
        return [t for t, mine in marked if mine], [t for t, mine in marked if not mine]

    def state(self) -> list[Tensor]:
        return [*self._means, *(self._adam.state() if self._adam else [])]

    def tensors(self) -> list[Tensor]:
        return self.state()

    def load(self, saved: list[Tensor]) -> None:
        copy_into(self.state(), saved)

    def step(self, gradients: list[Tensor], lr: float | Tensor) -> None:
        of_matrices, of_others = self._parted(gradients)
        for matrix, gradient, mean in zip(self._matrices, of_matrices, self._means, strict=True):
            mean.lerp_(gradient, 1 - _MOMENTUM)
            direction = orthogonalised(gradient.lerp(mean, _MOMENTUM).flatten(1))
            # At this size, Adam's rate and weight decay suit the matrices too.
            size = _ADAMS_STEP * math.sqrt(max(direction.shape))
            matrix.mul_(1 - lr * self._weight_decay)
            matrix.sub_(direction.reshape_as(matrix) * (lr * size))
        if self._adam:
            self._adam.step(of_others, lr)
