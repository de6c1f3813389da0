"""A memory of samples that a learner chooses by their classes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from oml_runner.nn.copies import Copies
from oml_runner.nn.passes import per_copy

_EMPTY = 2**62
"""The rank of a slot that holds nothing."""


class Exemplars(NamedTuple):
    """Each class of each finished task has an equal share. All parts are [copy, slot, ...]."""

    inputs: Tensor
    targets: Tensor
    ranks: Tensor
    """A sample's position within its share. Slots are sorted by it, so the classes take turns."""

    @classmethod
    def empty(cls, copies: Copies, capacity: int) -> Self:
        assert copies.example is not None
        inputs = copies.example.new_zeros(copies.count, capacity, *copies.example.shape)
        targets = copies.zeros(capacity).long()
        return cls(inputs, targets, torch.full_like(targets, _EMPTY))

    @property
    def held(self) -> Tensor:
        return self.ranks != _EMPTY

    def at(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets in each copy's `slots` [copy, ...]."""
        each_copy = per_copy(torch.arange(len(slots), device=slots.device), slots)
        return self.inputs[each_copy, slots], self.targets[each_copy, slots]

    def add(
        self, samples: Iterable[tuple[Tensor, Tensor]], rank: Callable[[int, Tensor, int], Tensor]
    ) -> None:
        """Take in a task's samples, in place. Every share gives up its last ones to make room.

        `rank` gets a copy's number, a class's inputs and the size of an equal share. It returns
        the positions of the inputs that are worth keeping, the best first.
        """
        inputs, targets = (torch.cat(parts, 1) for parts in zip(*samples, strict=True))
        capacity = self.ranks.shape[1]
        for copy, labels in enumerate(targets):
            classes, parts = labels.unique(), [[part[copy] for part in self]]
            share = -(-capacity // (int((self.ranks[copy] == 0).sum()) + len(classes)))
            for label in classes:
                members = inputs[copy, labels == label]
                chosen = members[rank(copy, members, share)[:capacity]]
                ranks = torch.arange(len(chosen), device=labels.device)
                parts.append([chosen, label.expand(len(chosen)), ranks])
            joined = [torch.cat(column) for column in zip(*parts, strict=True)]
            stays = joined[-1].argsort(stable=True)[:capacity]
            for part, values in zip(self, joined, strict=True):
                part[copy] = values[stays]
