"""Sequential Bayesian meta-continual learning: Lee et al. (2024).

A network turns each sample into a Gaussian guess at a latent. The guesses multiply: precisions
add, and means are weighted by them. So the posterior doesn't depend on the stream's order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from oml_runner import nn
from oml_runner.core.kind import Facts
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.mistakes import Mistake
from oml_runner.learners.base import Learner, State

_LARGEST_LOG_PRECISION = 30.0


class SbMcl(Learner):
    """Generic SB-MCL: the posterior of a latent, which a decoder reads. Each class has its own."""

    needs_meta_training: ClassVar = True
    learns_step_by_step: ClassVar = False

    kind: Literal["sb_mcl"]
    width: Annotated[int, Field(ge=1, le=16_384)] = 512
    """Units in each hidden layer of its networks."""
    latent: Annotated[int, Field(ge=1, le=16_384)] = 512
    """Numbers in the latent."""

    def prior_to_train(self, features: int, outputs: int, *, has_classes: bool) -> torch.nn.Module:
        prior, width = torch.nn.Module(), self.width
        prior.mean = torch.nn.Parameter(torch.zeros(self.latent))
        prior.log_precision = torch.nn.Parameter(torch.zeros(self.latent))
        read = features if has_classes else features + outputs
        prior.guess = nn.build_head([read, width, 2 * self.latent])
        if not has_classes:
            prior.decode = nn.build_head([features + self.latent, width, width, outputs])
        return prior

    def start(self, copies: nn.Copies) -> State:
        """Return [copy, latent's owner, number]: the sums of precisions, and of weighted means."""
        owners = 1 if isinstance(copies.criterion, nn.SquaredError) else copies.outputs
        return [copies.zeros(owners, self.latent).double() for _ in range(2)]

    def learn(self, copies: nn.Copies, state: State, inputs: Tensor, targets: Tensor) -> State:
        rows, targets = inputs.flatten(1, 3), targets.flatten(1, 3)
        owners = targets
        if targets.is_floating_point():
            rows = torch.cat([rows, targets.reshape(*rows.shape[:2], -1)], 2)
            owners = rows.new_zeros(rows.shape[:2]).long()
        mean, precision = _guess(copies.prior, rows)
        at = owners[..., None].expand_as(mean)
        return [
            state[0].scatter_add(1, at, precision),
            state[1].scatter_add(1, at, precision * mean),
        ]

    def posterior(self, copies: nn.Copies, state: State) -> tuple[Tensor, Tensor]:
        """Return each latent's mean and precision."""
        before = copies.of_prior("log_precision").double().exp()
        precision = before + state[0]
        return (before * copies.of_prior("mean") + state[1]) / precision, precision

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        prior: Any = copies.prior
        mean, _ = self.posterior(copies, state)
        if isinstance(copies.criterion, nn.SquaredError):
            latent = mean.to(inputs).expand(-1, inputs.shape[1], -1)
            outputs: Tensor = prior.decode(torch.cat([inputs, latent], 2))
            return outputs
        # This is the log density of the query's guess at each class's latent, but for a constant.
        guessed, precision = _guess(prior, inputs)
        logits = (precision * guessed) @ mean.mT - precision @ mean.square().mT / 2
        return logits.masked_fill(state[0][:, None, :, 0] == 0, -math.inf)

    def check_prior(self, run: Facts, trained: Self, outputs: int) -> Iterator[Mistake]:
        return self._differing_from(trained, ("width", "latent"))


def _guess(prior: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_precision = prior.guess(rows).double().chunk(2, 2)
    return mean, log_precision.clamp(-_LARGEST_LOG_PRECISION, _LARGEST_LOG_PRECISION).exp()
