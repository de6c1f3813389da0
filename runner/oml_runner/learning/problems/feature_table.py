"""The frozen layers' outputs for a finite problem, each computed once as far as memory allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from oml_runner.learning import devices
from oml_runner.learning.problems.interface import Encode
from oml_runner.learning.randomness import seeded_globals

if TYPE_CHECKING:
    from oml_runner.learning.problems.finite import FiniteProblem, Numbers

_BLOCK = 32


class FeatureTable:
    """A variant's samples form fixed blocks, and a block is encoded when a stream first needs it.

    A sample is always encoded beside the same others, so its features don't depend on what ran
    before.
    """

    def __init__(self, problem: FiniteProblem, encode: Encode, reach: Numbers, room: int) -> None:
        """Streams use the first `reach` samples of each class. A CPU has `room` bytes for them."""
        self._problem, self._encode = problem, encode
        self._reach = reach.repeat(problem.symmetries)
        validation, test = (problem.splits[name] for name in ("validation", "test"))
        self._width = min(_BLOCK, int(reach[np.concatenate([validation, test])].max()))
        self._counts = -(-self._reach // self._width)
        """[variant]: its number of blocks."""
        self._host_firsts = self._counts.cumsum() - self._counts
        self._firsts = torch.tensor(self._host_firsts, device=problem.device)
        self._slots = self._firsts.new_zeros(int(self._counts.sum()))
        self._known = np.zeros(len(self._slots), bool)
        self._filled = 0
        self._cached = self._complete = False

        one = encode(problem.training_inputs(1))[0]
        free = devices.free_memory(one.device)
        fitting = (room if free is None else free // 4) // (self._width * one.nbytes)
        by_class = self._counts[:: problem.symmetries]
        blocks = int(by_class[test].sum() + problem.symmetries * by_class[validation].sum())
        self._table = one.new_empty(min(blocks, fitting), self._width, *one.shape)
        self.table_bytes = self._table.nbytes

    def prepare(self, keys: Tensor) -> None:
        variants, positions = keys.reshape(-1, 2).numpy().T
        wanted = np.unique(variants)
        firsts = self._host_firsts[wanted]
        blocks = np.concatenate(list(map(np.arange, firsts, firsts + self._counts[wanted])))
        self._cached = len(blocks) <= len(self._table)
        if not self._cached:
            return
        if self._filled + np.count_nonzero(~self._known[blocks]) > len(self._table):
            self._known[:], self._filled = False, 0
        reached = positions < self._reach[variants]
        self._fill((self._host_firsts[variants] + positions // self._width)[reached])
        self._complete = bool(self._known[blocks].all())

    def __call__(self, keys: Tensor) -> Tensor:
        variants, positions = keys.reshape(-1, 2).unbind(1)
        if self._cached:
            blocks = self._firsts[variants] + positions // self._width
            if not self._complete:  # Asking makes the host wait for a GPU.
                self._fill(blocks.cpu().numpy())
            rows = self._slots[blocks] * self._width + positions % self._width
            features = self._table.flatten(0, 1).index_select(0, rows)
        else:
            features = self._encode(self._problem.inputs(variants, positions))
        return features.reshape(*keys.shape[:-1], *features.shape[1:])

    def _fill(self, blocks: Numbers) -> None:
        for block in np.unique(blocks[~self._known[blocks]]).tolist():
            variant = int(self._host_firsts.searchsorted(block, side="right")) - 1
            first = (block - int(self._host_firsts[variant])) * self._width
            last = min(first + self._width, int(self._reach[variant]))
            positions = torch.arange(first, last, device=self._problem.device)
            inputs = self._problem.inputs(torch.full_like(positions, variant), positions)
            # A block may be encoded in the middle of a stream, whose learner has its own draws.
            with seeded_globals("features", variant):
                self._table[self._filled, : len(positions)] = self._encode(inputs)
            self._slots[block].fill_(self._filled)
            self._known[block] = True
            self._filled += 1
