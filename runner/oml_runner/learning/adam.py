"""Adam on plain tensors, through torch's fused kernel.

`torch.optim` would add its per-call overhead to every online step, and can't update slices of a
tensor at different rates.
"""

import torch
from torch import Tensor

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class Adam:
    def __init__(self, weights: list[Tensor], weight_decay: float = 0.0) -> None:
        self.weights = weights
        self._weight_decay = weight_decay
        self.means = [torch.zeros_like(weight) for weight in weights]
        self.squares = [torch.zeros_like(weight) for weight in weights]
        self.steps = torch.zeros((), dtype=torch.float32, device=weights[0].device)

    @property
    def state(self) -> list[Tensor]:
        return [*self.means, *self.squares, self.steps]

    def step(self, gradients: list[Tensor], lr: float) -> None:
        """Update the weights in place. Each gradient must be laid out in memory as its weight."""
        self.steps += 1
        torch._fused_adamw_(
            self.weights,
            gradients,
            self.means,
            self.squares,
            [],
            [self.steps] * len(gradients),
            lr=lr,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=self._weight_decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )


def restore(state: list[Tensor], saved: list[Tensor]) -> None:
    """Copy saved tensors in place, which keeps each one's device, layout and views."""
    for tensor, value in zip(state, saved, strict=True):
        tensor.copy_(value)
