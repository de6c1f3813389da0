"""Problems whose classes or functions each have a fixed list of samples.

A variant is a class under one symmetry, numbered `class * symmetries + symmetry`. A stream's key is
a pair of a variant and the position of a sample within its class.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oml_runner.data.model import SPLITS
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.methods.episodic import EpisodicMethod
from oml_runner.kinds.model import Model
from oml_runner.learning import devices
from oml_runner.learning.criteria import CrossEntropy, SquaredError
from oml_runner.learning.problems.interface import Batch, Encode, Features, Problem, Split, Stream
from oml_runner.learning.randomness import seed_globals

Numbers = NDArray[np.int64]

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
    ) -> None:
        """The samples lie class after class. With `targets` for them, each class is a function."""
        self.device, self.splits, self.sizes = device, splits, sizes
        self.criterion = CrossEntropy() if targets is None else SquaredError()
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
        """The samples in these rows, under the symmetries of the `variants`."""

    def _augmented(
        self, rows: Tensor, variants: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        return self._inputs(rows, variants)

    def inputs(self, variants: Tensor, positions: Tensor) -> Tensor:
        return self._inputs(self._rows(variants, positions), variants)

    def _rows(self, variants: Tensor, positions: Tensor) -> Tensor:
        return self._starts[variants // self.symmetries] + positions

    def pretraining_outputs(self, model: Model, *, per_function: bool) -> int:
        if not (self.has_classes or per_function):
            return 1
        # Without training classes, as under a frozen backbone, the network still needs a head.
        return max(1, len(self._label_variants)) if model.outputs == "classes" else model.outputs

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        count = len(self._label_variants)
        labels = torch.randint(count, (size,), generator=generator, device=self.device)
        batch = self._training_batch(labels, self._any_sample(labels, generator), generator)
        return batch if self.has_classes else batch._replace(functions=labels)

    def episode(self, method: EpisodicMethod, generator: torch.Generator) -> Batch:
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

    def stream(
        self, split: Split, length: int, protocol: Evaluation, rng: np.random.Generator
    ) -> Stream:
        """Unless they are drawn, a class's first samples are learned and the next ones test it."""
        # Turned and mirrored classes only make up for a shortage of real ones.
        needed = np.arange(math.ceil(length / len(self.splits[split])))
        pool = (self.splits[split] * self.symmetries + needed[:, None]).ravel()
        chosen = rng.choice(len(pool), length, replace=protocol.replacement)
        variants = pool[np.sort(chosen) if protocol.class_order == "index" else chosen]
        positions = np.tile(np.arange(protocol.train_samples + protocol.test_samples), (length, 1))
        if protocol.draw_samples:
            sizes, count = self.sizes[variants // self.symmetries], positions.shape[1]
            positions = np.stack([rng.choice(size, count, replace=False) for size in sizes])
        train, test = np.split(positions, [protocol.train_samples], axis=1)

        def keyed(positions: Numbers) -> tuple[Tensor, Tensor]:
            keys = torch.tensor(np.stack(np.broadcast_arrays(variants[:, None], positions), -1))
            if self._host_targets is None:
                return keys, torch.arange(length)[:, None].expand(positions.shape)
            rows = self._host_starts[variants // self.symmetries, None] + positions
            return keys, self._host_targets[torch.from_numpy(rows)]

        return Stream(*keyed(rng.permuted(train, axis=1)), *keyed(test))

    def features(self, encode: Encode, samples: int | None) -> Features:
        streamed = np.concatenate([self.splits["validation"], self.splits["test"]])
        return _CachedFeatures(self, encode, samples or int(self.sizes[streamed].max()))

    def streamed_classes(self, protocol: Evaluation) -> int:
        longest, test = protocol.learned[-1], len(self.splits["test"])
        if protocol.tune_on != "validation":
            return min(test, longest * (protocol.streams + protocol.tuning_streams))
        validation = len(self.splits["validation"])
        pool = validation * math.ceil(longest / validation)
        return min(test, longest * protocol.streams) + min(pool, longest * protocol.tuning_streams)

    def keep_few_classes(self) -> None:
        few = {
            name: np.resize(self.splits[name][:_FEW_CLASSES], len(self.splits[name]))
            for name in ("validation", "test")
        }
        self.splits = {**self.splits, **few}

    def class_keys(self) -> list[Tensor]:
        classes = np.unique(self.splits["test"])
        return [torch.tensor([[number * self.symmetries, 0]]) for number in classes]

    def training_inputs(self, count: int) -> Tensor:
        classes = next(self.splits[name] for name in SPLITS if len(self.splits[name]))
        starts, sizes = self._host_starts[classes], self.sizes[classes]
        rows = np.concatenate(list(map(np.arange, starts, starts + sizes)))
        spread = rows[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]
        return self._inputs(torch.tensor(spread, device=self.device))

    def _episode_labels(
        self, method: EpisodicMethod, generator: torch.Generator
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
        """[label, count]: positions drawn without replacement."""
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


class _CachedFeatures:
    """Encodes each variant once, when a stream first needs it, as far as memory allows.

    A variant's samples always form one batch, so its features don't depend on what ran before.
    """

    def __init__(self, problem: FiniteProblem, encode: Encode, samples: int) -> None:
        self._problem, self._encode = problem, encode
        self._positions = torch.arange(samples, device=problem.device)
        self._known: dict[int, int] = {}
        self._slots = self._positions.new_zeros(len(problem.sizes) * problem.symmetries)
        self._cached = False
        one = encode(problem.training_inputs(1))[0]
        free = devices.free_memory(one.device)
        budget = _CACHE_BYTES if free is None else free // 4
        splits = problem.splits
        variants = len(splits["test"]) + problem.symmetries * len(splits["validation"])
        capacity = min(variants, budget // (samples * one.numel() * one.element_size()))
        self._table = one.new_empty(capacity, samples, *one.shape)
        self.table_bytes = self._table.nbytes

    def prepare(self, keys: Tensor) -> None:
        wanted = set(np.unique(keys[..., 0].numpy()).tolist())
        self._cached = len(wanted) <= len(self._table)
        if not self._cached:
            return
        if len(wanted.union(self._known)) > len(self._table):
            self._known.clear()
        for variant in wanted.difference(self._known):
            slot = self._known[variant] = len(self._known)
            positions = self._positions[: self._problem.sizes[variant // self._problem.symmetries]]
            inputs = self._problem.inputs(torch.full_like(positions, variant), positions)
            seed_globals("features", variant)
            self._table[slot, : len(positions)] = self._encode(inputs)
            self._slots[variant].fill_(slot)

    def __call__(self, keys: Tensor) -> Tensor:
        variants, positions = keys.reshape(-1, 2).unbind(1)
        if self._cached:
            rows = self._slots[variants] * len(self._positions) + positions
            features = self._table.flatten(0, 1).index_select(0, rows)
        else:
            features = self._encode(self._problem.inputs(variants, positions))
        return features.reshape(*keys.shape[:-1], *features.shape[1:])
