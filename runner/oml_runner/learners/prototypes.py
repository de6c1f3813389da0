"""The nearest class mean."""

from __future__ import annotations

from typing import ClassVar, Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.learners.base import Learner, State
from oml_runner.learners.statistics import weighted_centre


class Prototypes(Learner):
    """Running class means of the encoder's features; the nearest mean wins."""

    revision: ClassVar = 2
    needs_classes: ClassVar = True

    kind: Literal["prototypes"]
    distance: Literal["euclidean", "cosine"] = "euclidean"
    """What nearest means."""

    def start(self, copies: nn.Copies) -> State:
        """Return each class's sum of features, in double precision, and its count."""
        sums = copies.zeros(copies.outputs, copies.features)
        return [sums.double(), copies.zeros(copies.outputs)]

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        sums, counts = state
        features, labels = inputs.flatten(1, 3).to(sums), targets.flatten(1)
        sums.scatter_add_(1, labels[..., None].expand_as(features), features)
        counts.scatter_add_(1, labels, counts.new_ones(labels.shape))
        return state

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        sums, counts = state
        means: Tensor = sums.double() / counts.clamp(min=1)[..., None]
        if self.distance == "cosine":
            nearness = inputs.double() @ torch.nn.functional.normalize(means, dim=2).mT
        else:
            # Far from zero, these products would round away the differences between classes.
            centre = weighted_centre(means, counts[..., None])
            means = means - centre
            nearness = (inputs - centre) @ means.mT - means.square().sum(2)[:, None] / 2
        return nearness.masked_fill(counts[:, None] == 0, torch.finfo(inputs.dtype).min)

    def parameter_count(self, copies: nn.Copies, state: State) -> int:
        return copies.outputs * copies.features
