"""PGLR, the discriminative learner of the GeMCL paper: Banayeeanzade et al. (2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner.kinds.learners.base import Learner, State
from oml_runner.kinds.section import Choices, Positive, Widened

if TYPE_CHECKING:
    from torch import Tensor

    from oml_runner.learning.online.copies import Copies


class Pglr(Learner):
    """PGLR: each sample takes an SGD step on its own class's row alone. A logit is `f·w / ‖w‖`."""

    needs_classes: ClassVar = True

    kind: Literal["pglr"]
    lr_candidates: Annotated[Choices[Positive], Widened(1e-12, 1e18)] = Field(
        default=[1e3, 300.0, 100.0, 30.0, 5.0, 1.0, 0.2]
    )
    """Rates to choose from."""

    def start(self, copies: Copies) -> State:
        """The rows, which start as ones, and their lengths."""
        rows = copies.zeros(copies.outputs, copies.features) + 1
        return [rows, copies.zeros(copies.outputs, 1) + copies.features**0.5]

    def learn(self, copies: Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        from torch import Tensor

        from oml_runner.learning.online.copies import in_turn

        rows, lengths = state
        lr = copies.setting("lr")[:, None, None]
        # A gradient through the steps needs the rows of each one.
        scatter = Tensor.scatter if inputs.requires_grad else Tensor.scatter_
        for features, label in in_turn(inputs, targets, merged=3):
            seen, own = features[:, None], label[:, None, None]
            logits = (seen @ rows.mT).mT / lengths
            row, length = rows.gather(1, own.expand_as(seen)), lengths.gather(1, own)
            # The own logit's slope, times its gradient with respect to the row.
            slope = logits.softmax(1).gather(1, own) - 1
            row = row - lr * slope * (seen - logits.gather(1, own) * row / length) / length
            rows = scatter(rows, 1, own.expand_as(seen), row)
            lengths = scatter(lengths, 1, own, row.norm(dim=2, keepdim=True))
        return [rows, lengths]

    def predict(self, copies: Copies, state: State, inputs: Tensor) -> Tensor:
        rows, lengths = state
        logits: Tensor = inputs @ (rows / lengths).mT
        return logits
