"""Problems whose classes or functions each have a fixed list of samples.

A variant is a class under one symmetry, numbered `class * symmetries + symmetry`. A stream's key is
a pair of a variant and the position of a sample within its class.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping

from oml_runner import nn
from oml_runner.core.lazy import Tensor, np, torch
from oml_runner.core.seeds import numpy_generator
from oml_runner.datasets.feature_table import FeatureTable
from oml_runner.datasets.problem import (
    Amount,
    Batch,
    Drawn,
    Encode,
    EpisodeShape,
    Features,
    Numbers,
    Problem,
    Sampling,
    Split,
    divided,
    fifth_of,
)
from oml_runner.io.dataset_info import SPLITS
from oml_runner.io.repeated_samples import Samples

_CACHE_BYTES = 1024**3
_FEW_CLASSES = 3


class FiniteProblem(Problem):
    symmetries = 1
    """How many variants each class has."""

    def __init__(
        self,
        sizes: Numbers,
        splits: Mapping[str, Numbers],
        device: torch.device,
        *,
        targets: Tensor | None = None,
        training_symmetries: int = 1,
        most_per_class: int | None = None,
        training_sizes: Numbers | None = None,
        samples: Samples | None = None,
        shares_outputs: bool = False,
    ) -> None:
        """The samples lie class after class. With `targets` for them, each class is a function.

        Under an official split, each class's first `training_sizes` samples are for learning.
        With `shares_outputs`, a target means the same for every function, also in pretraining.
        """
        self._shares_outputs = shares_outputs
        self._training_sizes, self.samples = training_sizes, samples
        copies = zip(splits["test"].tolist(), samples.copies, strict=True) if samples else ()
        self._copies = {number: positions for number, positions in copies if positions}
        self.device, self.splits, self.sizes = device, splits, sizes
        self.whole_splits = splits
        """The splits as they were before `keep_few_classes`."""
        self.criterion = nn.CrossEntropy() if targets is None else nn.SquaredError()
        self.target_size = None if targets is None else targets.shape[1:].numel()
        self._host_starts = sizes.cumsum() - sizes
        self._starts = torch.tensor(self._host_starts, device=device)
        self._host_targets = None if targets is None else targets.cpu()
        self._targets = None if targets is None else targets.to(device)
        self._training_symmetries = training_symmetries

        usable = sizes[splits["train"]]
        usable = usable if most_per_class is None else usable.clip(max=most_per_class)
        self._largest_class = int(usable.max(initial=0))
        # A training label is a position in these two. A class's variants are neighbours, so the
        # halves of the labels share no real class.
        variants = splits["train"][:, None] * self.symmetries + np.arange(training_symmetries)
        self._label_variants = torch.tensor(variants.ravel(), device=device)
        self._label_sizes = torch.tensor(usable.repeat(training_symmetries), device=device)

    @abstractmethod
    def _inputs(self, rows: Tensor, variants: Tensor | None = None) -> Tensor:
        """Return the samples in these rows, under the symmetries of the `variants`."""

    def _augmented(
        self, rows: Tensor, variants: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        return self._inputs(rows, variants)

    def inputs(self, variants: Tensor, positions: Tensor) -> Tensor:
        return self._inputs(self._rows(variants, positions), variants)

    def _rows(self, variants: Tensor, positions: Tensor) -> Tensor:
        return self._starts[variants // self.symmetries] + positions

    def pretraining_outputs(self, asked: int | str, *, per_function: bool) -> int:
        if self.target_size and (self._shares_outputs or not per_function):
            return self.target_size
        # Without training classes, as under a frozen backbone, the network still needs a head.
        labels = asked if isinstance(asked, int) else max(1, len(self._label_variants))
        return labels * (self.target_size or 1)

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        count = len(self._label_variants)
        labels = torch.randint(count, (size,), generator=generator, device=self.device)
        batch = self._training_batch(labels, self._any_sample(labels, generator), generator)
        if self.has_classes or self._shares_outputs:
            return batch
        return batch._replace(functions=labels)

    def episode(self, method: EpisodeShape, generator: torch.Generator) -> Batch:
        learn, remember = self._episode_labels(method, generator)
        shots, queries = method.shots, method.unseen_queries
        positions = self._distinct_samples(learn, shots + queries, generator)
        labels = torch.cat([_repeated(learn, shots), remember, _repeated(learn, queries)])
        positions = torch.cat(
            [
                positions[:, :shots].flatten(),
                self._any_sample(remember, generator),
                positions[:, shots:].flatten(),
            ]
        )
        batch = self._training_batch(labels, positions, generator)
        if method.relabels and self.has_classes:
            own = torch.arange(method.tasks, device=self.device)
            return Batch(batch.inputs, torch.cat([_repeated(own, shots), _repeated(own, queries)]))
        return batch

    def draw(
        self, length: int, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Drawn, Drawn]:
        classes = self.splits[sampling.split]
        # Turned and mirrored classes only make up for a shortage of real ones.
        needed = np.arange(math.ceil(length / len(classes)))
        pool = (classes * self.symmetries + needed[:, None]).ravel()
        chosen = rng.choice(len(pool), length, replace=sampling.replacement)
        orders = {"random": chosen, "index": np.sort(chosen), "first": np.arange(length)}
        variants = pool[orders[sampling.class_order]]
        taken = [self._samples_of(number, sampling, rng) for number in variants // self.symmetries]
        train = self._drawn(variants, [rng.permutation(learned) for learned, _ in taken])
        return train, self._drawn(variants, [tested for _, tested in taken])

    def _drawn(self, variants: Numbers, by_class: list[Numbers]) -> Drawn:
        sizes, positions = np.array(list(map(len, by_class))), np.concatenate(by_class)
        variants = variants.repeat(sizes)
        if self._host_targets is None:
            targets = torch.from_numpy(np.arange(len(sizes)).repeat(sizes))
        else:
            rows = self._host_starts[variants // self.symmetries] + positions
            targets = self._host_targets[torch.from_numpy(rows)]
        return Drawn(torch.from_numpy(np.stack([variants, positions], 1)), targets, sizes)

    def _samples_of(
        self, number: int, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Numbers, Numbers]:
        """Return the positions that a stream learns of a class, and those that test it."""

        def take(pool: Numbers, count: Amount) -> Numbers:
            count = len(pool) if count == "all" else count
            if sampling.draw_samples:
                pool = rng.choice(pool, min(count, len(pool)), replace=False)
            # A pool is short only by the copies that it lost. Other samples count twice for them.
            return pool[:count] if len(pool) >= count else np.resize(pool, count)

        train, test = sampling.train_samples, sampling.test_samples
        if self._training_sizes is None:
            train, test = divided(int(self.sizes[number]), train, test)
        copies = [] if sampling.keep_copies else self._copies.get(number, [])
        pools = self._pools(number, sampling, copies)
        if sampling.held_out:
            taken = take(pools[0], train)
            held_out = fifth_of(len(taken)) if sampling.held_out == "fifth" else sampling.held_out
            return taken[:-held_out], taken[-held_out:]
        if copies:
            unseen = np.setdiff1d(pools[-1], copies, assume_unique=True)
            tested = take(unseen, test)
            return take(np.setdiff1d(pools[0], tested, assume_unique=True), train), tested
        if len(pools) == 1:
            train, test = divided(len(pools[0]), train, test)
            taken = take(pools[0], train + test)
            return taken[:train], taken[train:]
        return take(pools[0], train), take(pools[1], test)

    def _pools(self, number: int, sampling: Sampling, copies: list[int]) -> list[Numbers]:
        """Return a class's positions as one pool, or as one for learning and one for testing."""
        positions = np.arange(self.sizes[number])
        if self._training_sizes is not None:
            return np.split(positions, [self._training_sizes[number]])
        train, test = divided(len(positions), sampling.train_samples, sampling.test_samples)
        if not sampling.draw_samples:
            learned = train
        elif sampling.fixed_pools:
            positions = numpy_generator("pools", int(number)).permutation(positions)
            learned = len(positions) - len(positions) * test // (train + test)
        else:
            return [positions]
        if copies:  # They can still be learned, so they come first.
            positions = positions[np.argsort(~np.isin(positions, copies), kind="stable")]
        return [positions[:learned], positions[learned:]]

    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        return self.inputs(*keys.unbind(1))

    def features(self, encode: Encode, samples: int | None) -> Features:
        skipped = 0 if self._training_sizes is None else self._training_sizes
        reach = self.sizes if samples is None else self.sizes.clip(max=skipped + samples)
        reach = np.where(np.isin(np.arange(len(reach)), list(self._copies)), self.sizes, reach)
        return FeatureTable(self, encode, reach, _CACHE_BYTES)

    def streamed_classes(self, length: int, streams: Mapping[Split, int]) -> int:
        sizes = {split: len(self.splits[split]) for split in streams}
        return sum(
            min(size * math.ceil(length / size), length * streams[split])
            for split, size in sizes.items()
        )

    def keep_few_classes(self) -> None:
        few = {
            name: np.resize(self.splits[name][:_FEW_CLASSES], len(self.splits[name]))
            for name in ("validation", "test")
        }
        self.splits = {**self.splits, **few}

    def class_keys(self) -> list[Tensor]:
        classes = np.unique(self.splits["test"])
        return [
            torch.tensor([[n * self.symmetries, position] for position in range(self.sizes[n])])
            for n in classes
        ]

    def training_inputs(self, count: int) -> Tensor:
        classes = next(self.splits[name] for name in SPLITS if len(self.splits[name]))
        starts, sizes = self._host_starts[classes], self.sizes[classes]
        rows = np.concatenate(list(map(np.arange, starts, starts + sizes)))
        spread = rows[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]
        return self._inputs(torch.tensor(spread, device=self.device))

    def _episode_labels(
        self, method: EpisodeShape, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        def shuffled(count: int) -> Tensor:
            return torch.randperm(count, generator=generator, device=self.device)

        count, classes = len(self._label_variants), len(self.splits["train"])
        if method.halves:
            half = classes // 2 * self._training_symmetries
            return shuffled(half)[: method.tasks], half + shuffled(count - half)[: method.remember]
        if method.neighbours > 1:
            # Cut the classes, symmetry after symmetry, into runs that start at a random place.
            runs = shuffled(count // method.neighbours)[: method.tasks // method.neighbours]
            start = torch.randint(count, (1,), generator=generator, device=self.device)
            within = torch.arange(method.neighbours, device=self.device)
            places = (start + runs[:, None] * method.neighbours + within).flatten() % count
            labels = places % classes * self._training_symmetries + places // classes
            return labels[shuffled(method.tasks)], labels[:0]
        labels = shuffled(count)
        return labels[: method.tasks], labels[method.tasks : method.tasks + method.remember]

    def _any_sample(self, labels: Tensor, generator: torch.Generator) -> Tensor:
        draws = torch.randint(2**62, labels.shape, generator=generator, device=self.device)
        return draws % self._label_sizes[labels]

    def _distinct_samples(self, labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """Draw positions [label, count] without replacement."""
        shape = (len(labels), self._largest_class)
        draws = torch.rand(shape, generator=generator, device=self.device)
        beyond = torch.arange(shape[1], device=self.device) >= self._label_sizes[labels, None]
        return draws.masked_fill_(beyond, -1).topk(count).indices

    def _training_batch(
        self, labels: Tensor, positions: Tensor, generator: torch.Generator
    ) -> Batch:
        variants = self._label_variants[labels]
        rows = self._rows(variants, positions)
        inputs = self._augmented(
            rows, variants if self._training_symmetries > 1 else None, generator
        )
        return Batch(inputs, labels if self._targets is None else self._targets[rows])


def _repeated(labels: Tensor, times: int) -> Tensor:
    return labels[:, None].expand(-1, times).flatten()
