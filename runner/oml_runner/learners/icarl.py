"""Incremental classifier and representation learning: Rebuffi et al. (2017)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar, Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Count
from oml_runner.learners.base import Pair, Shown, State
from oml_runner.learners.gradient import GradientLearner, StepSamples, UpdateRule

_ENCODED_AT_ONCE = 256


class Icarl(GradientLearner):
    """iCaRL: it distils old classes, replays herded exemplars, and predicts their nearest mean."""

    needs_classes: ClassVar = True
    smoke_limits: ClassVar = {"replayed": 2}

    kind: Literal["icarl"]
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Exemplars that it holds."""
    replayed: Count = 10
    """Exemplars in each step. They take turns."""

    def start(self, copies: nn.Copies) -> State:
        state, memory = super().start(copies), nn.Exemplars.empty(copies, self.capacity)
        width = _unit_features(copies, state.weights, memory.inputs[:, :1]).shape[2]
        state.kept = {
            "memory": list(memory),
            "turn": [copies.zeros(1).long()],
            "teacher": copies.layers.snapshot(state.weights),
            "old and current": [copies.zeros(copies.outputs).bool() for _ in range(2)],
            "means": [copies.zeros(copies.outputs, width)],
        }
        return state

    def _with_exemplars(self, state: nn.SgdOptimizer, batch: StepSamples) -> tuple[Tensor, ...]:
        """Return the inputs and targets with the next exemplars added, and which of them count."""
        memory, (turn,) = nn.Exemplars(*state.kept["memory"]), state.kept["turn"]
        held = memory.held.sum(1, keepdim=True)
        numbers = torch.arange(min(self.replayed, self.capacity), device=turn.device)
        stored = memory.at((turn + numbers) % held.clamp(min=1))
        turn += len(numbers)
        # Until there are exemplars, the batch stands in, so that batch normalisation sees no zeros.
        own, cycle = (batch.inputs, batch.targets), numbers % batch.targets.shape[1]
        joined = (
            torch.cat([new, old.where(nn.per_copy(held > 0, old), new[:, cycle])], 1)
            for new, old in zip(own, stored, strict=True)
        )
        return *joined, torch.cat([torch.ones_like(batch.targets), numbers < held], 1)[..., None]

    def step(self, state: nn.SgdOptimizer, batch: StepSamples) -> None:
        inputs, targets, counted = self._with_exemplars(state, batch)
        old, current = state.kept["old and current"]
        current.scatter_(1, batch.targets, True)
        earlier = state.copies.layers.recall(state.kept["teacher"], inputs).sigmoid()
        labels = torch.zeros_like(earlier).scatter_(2, targets[..., None], 1.0)
        forward = state.forward(inputs)
        # This is the gradient of each output's binary cross-entropy.
        errors = forward.outputs.sigmoid() - labels.where(current[:, None], earlier)
        used = state.copies.criterion.relevant(errors, targets) & (old | current)[:, None]
        state.backward(forward, errors * used * counted / counted.sum(1, keepdim=True))

    def end_task(self, copies: nn.Copies, state: State, samples: Iterable[Pair]) -> State:
        def herded(copy: int, inputs: Tensor, share: int) -> Tensor:
            weights = [weight[copy, None] for weight in state.weights]
            return _herded(_unit_features(copies, weights, inputs[None])[0], share)

        nn.Exemplars(*state.kept["memory"]).add(samples, herded)
        nn.copy_into(state.kept["teacher"], copies.layers.snapshot(state.weights))
        old, current = state.kept["old and current"]
        old |= current
        current.zero_()
        return state

    def before_scoring(self, copies: nn.Copies, state: State) -> State:
        memory, (means,) = nn.Exemplars(*state.kept["memory"]), state.kept["means"]
        features = _unit_features(copies, state.weights, memory.inputs)
        members = torch.nn.functional.one_hot(memory.targets, copies.outputs).to(features)
        sums = (members * memory.held[..., None]).mT @ features
        means.copy_(torch.nn.functional.normalize(sums, dim=2))
        return state

    def predict(self, copies: nn.Copies, state: State, inputs: Tensor) -> Tensor:
        (means,) = state.kept["means"]
        cosines: Tensor = _unit_features(copies, state.weights, inputs) @ means.mT
        # A class without exemplars has no mean, and loses to any cosine.
        return cosines.masked_fill((means == 0).all(2)[:, None], -2)

    def samples_stepped_on(self, shown: Shown) -> int:
        with_exemplars = shown.steps - shown.first_task_steps
        return shown.samples + with_exemplars * min(self.replayed, self.capacity)

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        with_memory = replace(budget, weights=budget.weights + self.capacity * budget.features)
        return super().copies_at_once(with_memory)


def _unit_features(copies: nn.Copies, weights: list[Tensor], inputs: Tensor) -> Tensor:
    pieces = torch.split(inputs, _ENCODED_AT_ONCE, 1)
    features = torch.cat([copies.layers.features(weights, piece) for piece in pieces], 1)
    unit: Tensor = torch.nn.functional.normalize(features, dim=2)
    return unit


def _herded(features: Tensor, count: int) -> Tensor:
    """Choose rows one by one, so that their mean stays as near as it can to the mean of all."""
    mean, costs = features.mean(0), features.square().sum(1)
    missing, chosen = torch.zeros_like(mean), []
    for _ in range(min(count, len(features))):
        missing += mean
        chosen.append(best := costs.addmv(features, missing, alpha=-2).argmin())
        missing -= features[best]
        costs[best] = torch.inf
    return torch.stack(chosen)
