"""A greedy sampler and a dumb learner: Prabhu et al. (2020)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.core.settings import Choices, Count, Positive, Widened
from oml_runner.learners.base import Pair, Shown, State
from oml_runner.learners.gradient import GradientLearner, UpdateRule


class Gdumb(GradientLearner):
    """GDumb: it keeps a memory that is balanced by class, and learns only that, from the start."""

    needs_classes: ClassVar = True
    learns_step_by_step: ClassVar = False
    smoke_limits: ClassVar = {"passes": 2}

    kind: Literal["gdumb"]
    lr_candidates: Annotated[Choices[Positive], Widened(1e-24, 1e6)] = Field(
        default=[0.05, 0.005, 5e-4]
    )
    """Rates to choose from."""
    optimizer: UpdateRule = "sgd"
    """The update rule."""
    capacity: Count = 200
    """Samples that the memory holds."""
    replayed: Count = 16
    """Samples of it in each step."""
    passes: Count = 256
    """Shuffled passes over it before each scoring."""

    def start(self, copies: nn.Copies) -> State:
        state = super().start(replace(copies, batch_size=self.replayed))
        state.kept["memory"] = list(nn.Exemplars.empty(copies, self.capacity))
        state.kept["first buffers"] = [buffer.clone() for buffer in copies.layers.buffers()]
        state.kept["finished"] = [torch.zeros((), dtype=torch.int64)]
        return state

    def learn(
        self,
        copies: nn.Copies,
        state: State,
        inputs: Tensor,
        targets: Tensor,
        slots: Tensor | None = None,
    ) -> State:
        return state

    def end_task(self, copies: nn.Copies, state: State, samples: Iterable[Pair]) -> State:
        generators = copies.generators("task", int(state.kept["finished"][0].add_(1)))
        nn.Exemplars(*state.kept["memory"]).add(
            samples, lambda copy, inputs, _: torch.randperm(len(inputs), generator=generators[copy])
        )
        return state

    def before_scoring(self, copies: nn.Copies, state: State) -> State:
        fresh, memory = super().start(state.copies), nn.Exemplars(*state.kept["memory"])
        fresh.kept = state.kept
        nn.copy_into(copies.layers.buffers(), state.kept["first buffers"])
        # Streams that run side by side have tasks of the same sizes, so they hold equally many.
        held, generators = int(memory.held[0].sum()), copies.generators("passes")
        steps = held // self.replayed
        for _ in range(self.passes):
            order = torch.stack([torch.randperm(held, generator=own) for own in generators])
            whole, rest = order.to(copies.device).tensor_split([steps * self.replayed], 1)
            for slots in (whole.view(len(order), steps, self.replayed), rest[:, None]):
                if slots.numel():
                    fresh.descend(*memory.at(slots))
        return fresh

    def samples_stepped_on(self, shown: Shown) -> int:
        """Count the training for the last scoring. Its predictions need no earlier one."""
        return self.passes * min(self.capacity, shown.distinct)

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        with_memory = replace(budget, weights=budget.weights + self.capacity * budget.features)
        return super().copies_at_once(with_memory)
