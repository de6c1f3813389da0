"""The rates of SGD that OML can learn, and SGD along a stream at those rates."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from oml_runner.core.errors import InputError
from oml_runner.nn.copies import Copies, in_turn
from oml_runner.nn.network import Network
from oml_runner.nn.optimizers import SgdOptimizer, start_optimizer


class LearnedRates(nn.Module):
    """Factors on a rate: one number, or a tensor for each of the head's parameters.

    It trains their logarithms, so that they stay positive and Adam moves them by ratios.
    """

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.log_factors = nn.ParameterList(torch.zeros(shape) for shape in shapes)

    @classmethod
    def shared(cls) -> Self:
        return cls([()])

    @classmethod
    def per_weight(cls, network: Network) -> Self:
        """A stream has other classes than an episode, so all classes' rows share their rates."""
        rows = set(network.output_layer.parameters()) if network.has_classes else set()
        return cls([(1, *w.shape[1:]) if w in rows else w.shape for w in network.head.parameters()])

    def times(self, rate: float) -> Tensor | list[Tensor]:
        """Return the rates: one number, or a tensor for each of the head's parameters."""
        rates: list[Tensor] = [rate * logarithm.exp() for logarithm in self.log_factors]
        return rates if len(rates) > 1 or rates[0].ndim else rates[0]

    @torch.no_grad()
    def start_at(self, factor: float) -> None:
        for logarithm in self.log_factors:
            logarithm.fill_(factor).log_()

    def start_sgd(self, copies: Copies) -> SgdOptimizer:
        """Return an optimiser whose rates are each copy's `lr` times the factors."""
        if isinstance(factors := self.times(1.0), list):
            return _PerWeightSgd(copies, factors)
        scaled = [{"lr": candidate["lr"] * factors.item()} for candidate in copies.candidates]
        return start_optimizer("sgd", dataclasses.replace(copies, candidates=scaled), "usual")


class _PerWeightSgd(SgdOptimizer):
    """The head's weights come last. Any of the encoder's before them take the plain rate."""

    def __init__(self, copies: Copies, factors: list[Tensor]) -> None:
        super().__init__(copies)
        self._factors, head = factors, self.weights[-len(factors) :]
        if len(head) != len(factors) or not all(map(_fits, factors, head)):
            raise InputError(
                "sgd has a learned rate for each weight of the trained head, but the stream's head "
                'has other shapes. Keep that head with evaluation.reset = "none", or use '
                'learned_inner_lr = "shared"'
            )

    def descend(self, inputs: Tensor, targets: Tensor) -> None:
        for batch in in_turn(inputs, targets):
            gradients = self.copies.layers.gradients(self.weights, *batch)
            for gradient, factor in zip(reversed(gradients), reversed(self._factors), strict=False):
                gradient.mul_(factor)
            self.apply(gradients)


def _fits(factor: Tensor, weights: Tensor) -> bool:
    return factor.shape in (weights.shape[1:], (1, *weights.shape[2:]))
