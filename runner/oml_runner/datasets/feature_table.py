"""The frozen layers' outputs for a finite problem, each computed once as far as memory allows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.seeds import seeded_globals
from oml_runner.datasets.problem import Encode, Numbers

_BLOCK = 32
"""The most samples in a block on a CPU."""


class _Source(Protocol):
    device: torch.device
    symmetries: int
    whole_splits: Mapping[str, Numbers]

    def inputs(self, variants: Tensor, positions: Tensor) -> Tensor: ...
    def training_inputs(self, count: int) -> Tensor: ...


class FeatureTable:
    """The samples form fixed blocks, and a block is encoded when a stream first needs it.

    A sample is always encoded beside the same others, so its features don't depend on what ran
    before. Variants lie end to end in groups, and each group starts a new block. A sample's
    address is its position along all the blocks.
    """

    def __init__(self, problem: _Source, encode: Encode, reach: Numbers, budget: int) -> None:
        """Plan for the first `reach` samples of each class. A CPU keeps `budget` bytes."""
        self._problem, self._encode = problem, encode
        self._reach = reach.repeat(problem.symmetries)
        capacity = nn.devices.capacity(problem.device)
        self._on_gpu = capacity is not None
        validation, test = (problem.whole_splits[name] for name in ("validation", "test"))
        self._lay_out(validation, test)
        self._starts = torch.tensor(self._host_starts, device=problem.device)
        self._slots = self._starts.new_zeros(len(self._known))
        self._filled = 0
        self._cached = self._complete = False
        self.encoded_classes = 0.0

        one = encode(problem.training_inputs(1))[0]
        if capacity is not None:
            budget = min(capacity // 4, (nn.devices.free_memory(problem.device) or 0) // 2)
        turned = (validation[:, None] * problem.symmetries + np.arange(problem.symmetries)).ravel()
        blocks = len(self._blocks_of(test * problem.symmetries)) + len(self._blocks_of(turned))
        fitting = budget // (self._width * one.nbytes)
        self._table = one.new_empty(min(blocks, fitting), self._width, *one.shape)
        self.table_bytes = self._table.nbytes

    def _lay_out(self, validation: Numbers, test: Numbers) -> None:
        """Form the groups: a variant on a CPU, and a whole split under one symmetry on a GPU."""
        symmetries, groups = self._problem.symmetries, np.arange(len(self._reach))
        classes = groups // symmetries
        split = np.isin(classes, validation) + 2 * np.isin(classes, test)
        if self._on_gpu:
            groups = split * symmetries + groups % symmetries
        sizes = np.bincount(groups, self._reach).astype(np.int64)
        largest = int(sizes[groups[split > 0]].max())
        self._width = min(_BLOCK * nn.devices.batch_scale(self._problem.device), largest)
        padding = -sizes % self._width
        self._order = groups.argsort(kind="stable")
        """The variants, by address."""
        reach = self._reach[self._order]
        self._ends = reach.cumsum() + (padding.cumsum() - padding)[groups[self._order]]
        """The address after the last sample of each variant in that order."""
        self._host_starts = (self._ends - reach)[self._order.argsort()]
        self._known = np.zeros(int((sizes + padding).sum()) // self._width, bool)

    def _blocks_of(self, variants: Numbers) -> Numbers:
        starts = self._host_starts[variants]
        spans = zip(starts, starts + self._reach[variants] - 1, strict=True)
        blocks = {n for a, b in spans for n in range(a // self._width, b // self._width + 1)}
        return np.array(sorted(blocks), np.int64)

    def prepare(self, keys: Tensor) -> None:
        variants, positions = keys.reshape(-1, 2).numpy().T
        blocks = self._blocks_of(np.unique(variants))
        self._cached = len(blocks) <= len(self._table)
        if not self._cached:
            return
        if self._filled + np.count_nonzero(~self._known[blocks]) > len(self._table):
            self._known[:], self._filled = False, 0
        addresses = (self._host_starts[variants] + positions)[positions < self._reach[variants]]
        # To find out later which blocks are missing, the host would have to wait for a GPU.
        self._fill(blocks if self._on_gpu else addresses // self._width)
        self._complete = bool(self._known[blocks].all())

    def __call__(self, keys: Tensor) -> Tensor:
        variants, positions = keys.reshape(-1, 2).unbind(1)
        if self._cached:
            addresses = self._starts[variants] + positions
            blocks = addresses // self._width
            if not self._complete:
                self._fill(blocks.cpu().numpy())
            rows = self._slots[blocks] * self._width + addresses % self._width
            features = self._table.flatten(0, 1).index_select(0, rows)
        else:
            features = self._encode(self._problem.inputs(variants, positions))
        return features.reshape(*keys.shape[:-1], *features.shape[1:])

    def _fill(self, blocks: Numbers) -> None:
        for block in np.unique(blocks[~self._known[blocks]]).tolist():
            start = block * self._width
            addresses = np.arange(start, min(start + self._width, self._ends[-1]))
            variants = self._order[self._ends.searchsorted(addresses, side="right")]
            positions = addresses - self._host_starts[variants]
            keys = np.stack([variants, positions])[:, positions >= 0]  # The rest is padding.
            inputs = self._problem.inputs(*torch.tensor(keys, device=self._problem.device))
            # A block may be encoded in the middle of a stream, whose learner has its own draws.
            with seeded_globals("features", int(variants[0])):
                self._table[self._filled, : len(inputs)] = self._encode(inputs)
            self._slots[block].fill_(self._filled)
            self._known[block] = True
            self._filled += 1
            self.encoded_classes += float((1 / self._reach[keys[0]]).sum())
