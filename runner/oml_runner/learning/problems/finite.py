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

from oml_runner.data.copies import Samples
from oml_runner.data.model import SPLITS
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.methods.episodic import EpisodicMethod
from oml_runner.kinds.model import Model
from oml_runner.learning.criteria import CrossEntropy, SquaredError
from oml_runner.learning.problems.feature_table import FeatureTable
from oml_runner.learning.problems.interface import Batch, Encode, Features, Problem, Split, Stream
from oml_runner.learning.randomness import numpy_generator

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
        training_sizes: Numbers | None = None,
        samples: Samples | None = None,
    ) -> None:
        """The samples lie class after class. With `targets` for them, each class is a function.

        Under an official split, each class's first `training_sizes` samples are for learning.
        """
        self._training_sizes, self.samples = training_sizes, samples
        copies = zip(splits["test"].tolist(), samples.copies, strict=True) if samples else ()
        self._copies = {number: positions for number, positions in copies if positions}
        self.device, self.splits, self.sizes = device, splits, sizes
        self.whole_splits = splits
        """As they were before `keep_few_classes`."""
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
        return self._stream(split, length, protocol, rng, held_out=False)

    def tuning_stream(self, length: int, protocol: Evaluation, rng: np.random.Generator) -> Stream:
        if protocol.tune_on == "held_out_images":
            return self._stream("test", length, protocol, rng, held_out=True)
        return super().tuning_stream(length, protocol, rng)

    def _stream(
        self,
        split: Split,
        length: int,
        protocol: Evaluation,
        rng: np.random.Generator,
        *,
        held_out: bool,
    ) -> Stream:
        # Turned and mirrored classes only make up for a shortage of real ones.
        needed = np.arange(math.ceil(length / len(self.splits[split])))
        pool = (self.splits[split] * self.symmetries + needed[:, None]).ravel()
        chosen = rng.choice(len(pool), length, replace=protocol.replacement)
        variants = pool[np.sort(chosen) if protocol.class_order == "index" else chosen]
        taken = [self._samples_of(n, protocol, rng, held_out) for n in variants // self.symmetries]
        learned = (protocol.for_tuning() if held_out else protocol).train_samples
        train, test = np.split(np.stack(taken), [learned], axis=1)

        def keyed(positions: Numbers) -> tuple[Tensor, Tensor]:
            keys = torch.tensor(np.stack(np.broadcast_arrays(variants[:, None], positions), -1))
            if self._host_targets is None:
                return keys, torch.arange(length)[:, None].expand(positions.shape)
            rows = self._host_starts[variants // self.symmetries, None] + positions
            return keys, self._host_targets[torch.from_numpy(rows)]

        return Stream(*keyed(rng.permuted(train, axis=1)), *keyed(test))

    def _samples_of(
        self, number: int, protocol: Evaluation, rng: np.random.Generator, held_out: bool
    ) -> Numbers:
        """The positions that a stream learns of a class, and then those that test it."""

        def take(pool: Numbers, count: int) -> Numbers:
            if protocol.draw_samples:
                pool = rng.choice(pool, min(count, len(pool)), replace=False)
            # A pool is short only by the copies that it lost. Other samples count twice for them.
            return pool[:count] if len(pool) >= count else np.resize(pool, count)

        train, test = protocol.train_samples, protocol.test_samples
        copies = [] if protocol.keep_copies else self._copies.get(number, [])
        pools = self._pools(number, protocol, copies)
        if held_out:
            return take(pools[0], train)
        if copies:
            tested = take(np.setdiff1d(pools[-1], copies, assume_unique=True), test)
            learned = take(np.setdiff1d(pools[0], tested, assume_unique=True), train)
            return np.concatenate([learned, tested])
        if len(pools) == 1:
            return take(pools[0], train + test)
        return np.concatenate([take(pools[0], train), take(pools[1], test)])

    def _pools(self, number: int, protocol: Evaluation, copies: list[int]) -> list[Numbers]:
        """A class's positions: as one pool, or as one for learning and one for testing."""
        positions = np.arange(self.sizes[number])
        if self._training_sizes is not None:
            return np.split(positions, [self._training_sizes[number]])
        if not protocol.draw_samples:
            learned = protocol.train_samples
        elif protocol.tune_on in ("held_out_images", "train_images"):
            # Whatever one stream learns may tune, so no stream of any seed may be tested on it.
            positions = numpy_generator("pools", int(number)).permutation(positions)
            used = protocol.train_samples + protocol.test_samples
            learned = len(positions) - len(positions) * protocol.test_samples // used
        else:
            return [positions]
        if copies:  # They can still be learned, so they come first.
            positions = positions[np.argsort(~np.isin(positions, copies), kind="stable")]
        return [positions[:learned], positions[learned:]]

    def features(self, encode: Encode, samples: int | None) -> Features:
        skipped = 0 if self._training_sizes is None else self._training_sizes
        reach = self.sizes if samples is None else self.sizes.clip(max=skipped + samples)
        reach = np.where(np.isin(np.arange(len(reach)), list(self._copies)), self.sizes, reach)
        return FeatureTable(self, encode, reach, _CACHE_BYTES)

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
