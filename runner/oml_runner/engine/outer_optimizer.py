"""The optimiser of pretraining, which gives each weight its update rule and its decay."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from oml_runner.methods.trained import TrainedMethod
from oml_runner.nn.adam import FusedAdam, copy_into
from oml_runner.nn.muon import Muon, suited_weights


class OuterOptimizer:
    def __init__(self, weights: list[Tensor], encoder: nn.Module, method: TrainedMethod) -> None:
        for_muon = suited_weights(encoder) if method.optimizer == "muon" else set()
        groups: dict[tuple[type[Muon | FusedAdam], float], list[Tensor]] = defaultdict(list)
        for weight in weights:
            rule = Muon if weight in for_muon else FusedAdam
            decays = method.decayed == "all" or weight.ndim > 1
            groups[rule, method.weight_decay if decays else 0.0].append(weight)
        self._groups = [
            (rule([weight.detach() for weight in own], decay), own)
            for (rule, decay), own in groups.items()
        ]

    def step(self, lr: float | Tensor) -> None:
        for rule, weights in self._groups:
            rule.step([torch.zeros_like(w) if w.grad is None else w.grad for w in weights], lr)

    def state(self) -> list[Tensor]:
        """Return all that a step changes, apart from the weights."""
        return [tensor for rule, _ in self._groups for tensor in rule.state()]

    def forget(self) -> None:
        for tensor in self.state():
            tensor.zero_()

    def tensors(self) -> list[Tensor]:
        """Return what a checkpoint holds of the state. Its order is a stored format."""
        return [tensor for rule, _ in self._groups for tensor in rule.tensors()]

    def load(self, saved: list[Tensor]) -> None:
        copy_into(self.state(), saved)
