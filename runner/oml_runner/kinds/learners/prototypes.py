"""The nearest class mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from oml_runner.kinds.learners.base import Learner, State

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.learning.online.copies import Copies


class Prototypes(Learner):
    """Running class means of the encoder's features; the nearest mean wins."""

    needs_classes: ClassVar = True

    kind: Literal["prototypes"]
    distance: Literal["euclidean", "cosine"] = "euclidean"
    """What nearest means."""

    def start(self, copies: Copies) -> State:
        """Each class's sum of features, and its count."""
        return [copies.zeros(copies.outputs, copies.features), copies.zeros(copies.outputs)]

    def learn(self, copies: Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        sums, counts = state
        features, labels = inputs.flatten(1, 3), targets.flatten(1)
        sums.scatter_add_(1, labels[..., None].expand_as(features), features)
        counts.scatter_add_(1, labels, features.new_ones(labels.shape))
        return state

    def predict(self, copies: Copies, state: State, inputs: Tensor) -> Tensor:
        import torch

        sums, counts = state
        means: Tensor = sums / counts.clamp(min=1)[..., None]
        if self.distance == "cosine":
            nearness = inputs @ torch.nn.functional.normalize(means, dim=2).mT
        else:
            nearness = inputs @ means.mT - means.square().sum(2)[:, None] / 2
        return nearness.masked_fill(counts[:, None] == 0, torch.finfo(means.dtype).min)
