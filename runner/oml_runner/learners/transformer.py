"""The transformer of Lee et al. (2023). `sequence.py` says how it reads a stream."""

from __future__ import annotations

from typing import Literal

from oml_runner import nn
from oml_runner.core.lazy import Tensor, torch
from oml_runner.learners.sequence import Memory, SequenceLearner

_USUAL_TOKENS = 1000
"""A guess at a stream's length, for the size of a batch of copies."""


class Transformer(SequenceLearner):
    """A causal transformer over features and targets in turn, which keeps every key and value."""

    kind: Literal["transformer"]

    def affinity(self, queries: Tensor, keys: Tensor) -> Tensor:
        return torch.mul(queries, self.head_width**-0.5) @ keys.mT

    def empty_memory(self, copies: nn.Copies) -> Memory:
        return [copies.zeros(self.heads, 0, self.head_width) for _ in ("keys", "values")]

    def remember(self, memory: Memory, keys: Tensor, values: Tensor) -> Memory:
        return [torch.cat(pair, 2) for pair in zip(memory, (keys, values), strict=True)]

    def recall(self, memory: Memory, queries: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = memory
        affinities = self.affinity(queries, keys)
        return affinities.logsumexp(3, keepdim=True), affinities.softmax(3) @ values

    def copies_at_once(self, budget: nn.MemoryBudget) -> int:
        numbers = 2 * self.layers * self.heads * self.head_width * _USUAL_TOKENS
        return budget.copies_of(numbers, factored=True)
