"""Adam on bare tensors, through torch's fused kernel.

An optimiser of `torch.optim` imports torch's compiler, which delays each worker by seconds. It also
adds its overhead to every step, and can't update slices of a tensor at different rates.
"""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class FusedAdam:
    def __init__(self, weights: list[Tensor], weight_decay: float = 0.0) -> None:
        self.weights = weights
        self._weight_decay = weight_decay
        self.means = [torch.zeros_like(weight) for weight in weights]
        self.squares = [torch.zeros_like(weight) for weight in weights]
        # torch counts each weight's steps. They are all the same, and a checkpoint holds one.
        self.steps = torch.zeros(len(weights), dtype=torch.float32, device=weights[0].device)
        self._steps_of_each = list(self.steps.unbind())

    def state(self) -> list[Tensor]:
        return [*self.means, *self.squares, self.steps]

    def tensors(self) -> list[Tensor]:
        return [*self.means, *self.squares, self.steps[0]]

    def step(self, gradients: list[Tensor], lr: float | Tensor) -> None:
        """Update the weights in place. Each gradient must be laid out in memory as its weight."""
        adamw(
            self.weights,
            gradients,
            self.means,
            self.squares,
            [],
            self._steps_of_each,
            fused=True,
            lr=lr,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=self._weight_decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )


def copy_into(tensors: list[Tensor], saved: list[Tensor]) -> None:
    """Copy saved tensors in place, which keeps each one's device, layout and views."""
    for tensor, value in zip(tensors, saved, strict=True):
        tensor.copy_(value)
