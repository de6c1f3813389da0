"""The linear transformer of Katharopoulos et al. (2020), as Lee et al. (2023) use it.

With the weight `φ(q) · φ(k)`, all the tokens so far sum to one matrix and one vector for each head.
`sequence.py` says how it reads a stream.
"""

from __future__ import annotations

from typing import ClassVar, Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.learners.sequence import Memory, SequenceLearner


class LinearTransformer(SequenceLearner):
    """A transformer with the kernel elu + 1 for the softmax, so that its state doesn't grow."""

    starting_gain: ClassVar = 8.0
    """Near zero the kernel is almost constant, and attention would be even."""

    kind: Literal["linear_transformer"]

    def affinity(self, queries: Tensor, keys: Tensor) -> Tensor:
        return _above_zero(_kernel(queries) @ _kernel(keys).mT).log()

    def empty_memory(self, copies: nn.Copies) -> Memory:
        return [copies.zeros(self.heads, self.head_width, size) for size in (1, self.head_width)]

    def remember(self, memory: Memory, keys: Tensor, values: Tensor) -> Memory:
        (total, weighted), mapped = memory, _kernel(keys).mT
        return [total + mapped.sum(3, keepdim=True), weighted + mapped @ values]

    def recall(self, memory: Memory, queries: Tensor) -> tuple[Tensor, Tensor]:
        total, weighted = (_kernel(queries) @ sums for sums in memory)
        return total.log(), weighted / _above_zero(total)

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        return budget.copies_of(self.layers * self.heads * self.head_width**2, factored=True)


def _kernel(values: Tensor) -> Tensor:
    """Return elu + 1. Adding the 1 would round the small results to zero."""
    return values.clamp(max=0).exp() + values.relu()


def _above_zero(weights: Tensor) -> Tensor:
    return weights.clamp(min=torch.finfo(weights.dtype).tiny ** 0.5)
