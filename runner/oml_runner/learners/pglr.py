"""PGLR, the discriminative learner of the GeMCL paper: Banayeeanzade et al. (2021)."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Positive, Widened
from oml_runner.learners.base import Learner, State


class Pglr(Learner):
    """PGLR: each sample takes an SGD step on its own class's row alone. A logit is `f·w / ‖w‖`."""

    needs_classes: ClassVar = True

    kind: Literal["pglr"]
    lr_candidates: Annotated[Choices[Positive], Widened(1e-12, 1e18)] = Field(
        default=[1e3, 300.0, 100.0, 30.0, 5.0, 1.0, 0.2]
    )
    """Rates to choose from."""

    def start(self, copies: nn.Copies) -> State:
        """Return the rows, which start as ones, and their lengths."""
        rows = copies.zeros(copies.outputs, copies.features) + 1
        return [rows, copies.zeros(copies.outputs, 1) + copies.features**0.5]

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        rows, lengths = state
        lr = copies.setting("lr")[:, None, None]
        # A gradient through the steps needs the rows of each one.
        scatter = torch.Tensor.scatter if inputs.requires_grad else torch.Tensor.scatter_
        for features, label in nn.in_turn(inputs, targets, merged=3):
            seen, own = features[:, None], label[:, None, None]
            logits = (seen @ rows.mT).mT / lengths
            row, length = rows.gather(1, own.expand_as(seen)), lengths.gather(1, own)
            # The gradient at the own logit, times that logit's gradient with respect to the row.
            error = (-copies.criterion.losses(logits.mT, label[:, None])).expm1()[..., None]
            direction = seen.addcmul(logits.gather(1, own) / length, row, value=-1)
            row = row.addcmul(lr * error / length, direction, value=-1)
            rows = scatter(rows, 1, own.expand_as(seen), row)
            lengths = scatter(lengths, 1, own, torch.linalg.vector_norm(row, dim=2, keepdim=True))
        return [rows, lengths]

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        rows, lengths = state
        logits: Tensor = inputs @ (rows / lengths).mT
        return logits

    def parameter_count(self, copies: nn.Copies, state: State) -> int:
        return copies.outputs * copies.features
