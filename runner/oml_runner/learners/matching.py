"""Matching Networks (Vinyals et al. 2016), and their form for regression."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import F, Tensor, torch
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.base import Learner, State

_USUAL_SAMPLES = 1000
"""A guess at a stream's length, for the size of a batch of copies."""
_PAIRS_AT_ONCE = 2**21


class Matching(Learner):
    """Keep every sample, and answer with the targets of those nearest to the query by cosine."""

    learns_step_by_step: ClassVar = False
    lesson_samples: ClassVar = 512

    kind: Literal["matching"]
    sharpness_candidates: Annotated[Choices[Positive], Widened(0.01, 1e12)] = Field(
        default=[10.0, 30.0, 100.0, 300.0, 1000.0]
    )
    """Factors on the cosines, before their softmax over the samples, to choose from."""

    def build_prior(self, features: int, outputs: int) -> torch.nn.Module:
        """Build a factor on the sharpness."""
        return torch.nn.ParameterDict({"log_sharpness": torch.zeros(())})

    def start(self, copies: nn.Copies) -> State:
        return {"features": [], "targets": []}

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        state["features"].append(inputs.flatten(1, 3))
        state["targets"].append(targets.flatten(1, 3))
        return state

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        # The cosines of features that are far from zero differ only in their last digits.
        features, targets = torch.cat(state["features"], 1).double(), torch.cat(state["targets"], 1)
        sharpness = copies.setting("sharpness") * copies.of_prior("log_sharpness").exp()
        keys = sharpness[:, None, None] * F.normalize(features, dim=2).mT
        pairs = nn.devices.batch_scale(inputs.device) * _PAIRS_AT_ONCE
        parts = []
        for queries in torch.split(inputs.double(), max(1, pairs // keys[:, 0].numel()), 1):
            affinities = F.normalize(queries, dim=2) @ keys
            if targets.is_floating_point():
                parts.append(_fitted(affinities, features, targets, queries))
            else:
                parts.append(_log_weights(affinities, targets, copies.outputs))
        return torch.cat(parts, 1)

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        return budget.copies_of(2 * budget.features * _USUAL_SAMPLES, factored=True)


def _fitted(affinities: Tensor, features: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    """Fit the targets as multiples of the features' length, by weighted least squares.

    On features of unit length, that is the targets' weighted mean.
    """
    weights, lengths = affinities.softmax(2), features.norm(dim=2, keepdim=True)
    products = weights @ (lengths * targets.reshape(*lengths.shape[:2], -1))
    squares = (weights @ lengths.square()).clamp(min=torch.finfo(weights.dtype).tiny ** 0.5)
    fitted: Tensor = queries.norm(dim=2, keepdim=True) * products / squares
    return fitted


def _log_weights(affinities: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Return the logarithm of each class's total weight, up to a common term."""
    at = labels[:, None].expand_as(affinities)
    zeros = affinities.new_zeros(*affinities.shape[:2], classes)
    # Each class is measured from its own nearest sample, so that no sum rounds to zero.
    nearest = (zeros - torch.inf).scatter_reduce(2, at, affinities.detach(), "amax")
    sums = zeros.scatter_add(2, at, (affinities - nearest.gather(2, at)).exp())
    return nearest + sums.clamp(min=1).log()
