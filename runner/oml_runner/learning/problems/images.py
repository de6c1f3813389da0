"""Class-incremental image classification.

A variant is a class under one symmetry, numbered `class * 8 + symmetry`. A stream's key is a pair
of a variant and the position of an image within its class.
"""

import math

import numpy as np
import torch
from torch import Tensor

from oml_runner.data import ImageSet
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.model import Model
from oml_runner.learning.criteria import Criterion, CrossEntropy
from oml_runner.learning.problems import transforms
from oml_runner.learning.problems.class_streams import class_stream
from oml_runner.learning.problems.interface import (
    Batch,
    Encode,
    Episode,
    Features,
    Split,
    Stream,
    unseen_queries,
)
from oml_runner.spec.datasets import SYMMETRIES, Images, Jitter
from oml_runner.spec.pretraining import Episodic

_CACHE_BYTES = 1024**3


class ImageProblem:
    def __init__(self, dataset: Images, data: ImageSet, device: torch.device) -> None:
        self.dataset = dataset
        self.data = data
        self.device = device
        self.loss: Criterion = CrossEntropy()
        self.input_shape = tuple(data.images.shape[1:])
        self._images = torch.from_numpy(data.images).to(device)
        self._starts = torch.tensor(data.starts, device=device)
        self._symmetry_table = transforms.symmetry_table(self.input_shape[-1]).to(device)
        self._jittered = dataset.jitter != Jitter()

        classes = data.splits["train"]
        sizes = data.sizes[classes]
        if isinstance(dataset.images_per_class, int):
            sizes = sizes.clip(max=dataset.images_per_class)
        self._largest_class = int(sizes.max(initial=0))
        # A training label is a position in these two. A class's variants are neighbours, so the
        # halves of the labels share no real class.
        variants = classes[:, None] * SYMMETRIES + np.arange(dataset.symmetries)
        self._label_variants = torch.tensor(variants.ravel(), device=device)
        self._label_sizes = torch.tensor(sizes.repeat(dataset.symmetries), device=device)

    def pretraining_outputs(self, model: Model, *, supervised: bool) -> int:
        return len(self._label_variants) if model.outputs == "classes" else model.outputs

    def stream_outputs(self, protocol: Evaluation, length: int) -> int:
        return length if protocol.outputs == "classes" else protocol.outputs

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        count = len(self._label_variants)
        labels = torch.randint(count, (size,), generator=generator, device=self.device)
        positions = self._any_image(labels, generator)
        return Batch(self._training_images(labels, positions, generator), labels)

    def episode(self, method: Episodic, generator: torch.Generator) -> Episode:
        learn, remember = self._episode_labels(method, generator)
        shots, queries = method.shots, unseen_queries(method)
        positions = self._distinct_images(learn, shots + queries, generator)
        labels = torch.cat([_repeated(learn, shots), remember, _repeated(learn, queries)])
        positions = torch.cat(
            [
                positions[:, :shots].flatten(),
                self._any_image(remember, generator),
                positions[:, shots:].flatten(),
            ]
        )
        inputs = self._training_images(labels, positions, generator)
        if method.reset == "zero":
            own = torch.arange(method.tasks, device=self.device)
            labels = torch.cat([_repeated(own, shots), _repeated(own, queries)])
        return Episode(inputs, labels)

    def stream(
        self, split: Split, length: int, protocol: Evaluation, rng: np.random.Generator
    ) -> Stream:
        classes = self.data.splits[split]
        # Turned and mirrored classes only make up for a shortage of real ones.
        symmetries = np.arange(math.ceil(length / len(classes)))
        pool = (classes * SYMMETRIES + symmetries[:, None]).ravel()
        return class_stream(pool, length, protocol, rng)

    def features(self, encode: Encode, samples: int) -> Features:
        return _ClassFeatures(self, encode, samples)

    def training_inputs(self, count: int) -> Tensor:
        classes = self.data.splits["train"]
        starts, sizes = self.data.starts[classes], self.data.sizes[classes]
        images = np.concatenate(list(map(np.arange, starts, starts + sizes)))
        spread = images[np.linspace(0, len(images) - 1, min(count, len(images)), dtype=int)]
        return self._scaled(self._images[torch.tensor(spread, device=self.device)])

    def inputs(self, variants: Tensor, positions: Tensor) -> Tensor:
        return self._scaled(self._pixels(variants, positions, turned=True))

    def _episode_labels(
        self, method: Episodic, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        def shuffled(count: int) -> Tensor:
            return torch.randperm(count, generator=generator, device=self.device)

        count = len(self._label_variants)
        if method.halves:
            half = len(self.data.splits["train"]) // 2 * self.dataset.symmetries
            return shuffled(half)[: method.tasks], half + shuffled(count - half)[: method.remember]
        if method.neighbours > 1:
            # Cut the classes, symmetry after symmetry, into runs that start at a random place.
            runs = shuffled(count // method.neighbours)[: method.tasks // method.neighbours]
            start = torch.randint(count, (1,), generator=generator, device=self.device)
            within = torch.arange(method.neighbours, device=self.device)
            places = (start + runs[:, None] * method.neighbours + within).flatten() % count
            classes = len(self.data.splits["train"])
            labels = places % classes * self.dataset.symmetries + places // classes
            return labels[shuffled(method.tasks)], labels[:0]
        labels = shuffled(count)
        return labels[: method.tasks], labels[method.tasks : method.tasks + method.remember]

    def _any_image(self, labels: Tensor, generator: torch.Generator) -> Tensor:
        draws = torch.randint(2**62, labels.shape, generator=generator, device=self.device)
        return draws % self._label_sizes[labels]

    def _distinct_images(self, labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """[label, count]: positions drawn without replacement."""
        shape = (len(labels), self._largest_class)
        draws = torch.rand(shape, generator=generator, device=self.device)
        beyond = torch.arange(shape[1], device=self.device) >= self._label_sizes[labels, None]
        return draws.masked_fill_(beyond, -1).topk(count).indices

    def _training_images(
        self, labels: Tensor, positions: Tensor, generator: torch.Generator
    ) -> Tensor:
        turned = self.dataset.symmetries > 1
        images = self._scaled(self._pixels(self._label_variants[labels], positions, turned=turned))
        return (
            transforms.jitter(images, self.dataset.jitter, generator) if self._jittered else images
        )

    def _pixels(self, variants: Tensor, positions: Tensor, *, turned: bool) -> Tensor:
        pixels = self._images.index_select(0, self._starts[variants // SYMMETRIES] + positions)
        if not turned:
            return pixels
        return transforms.apply_symmetries(pixels, variants % SYMMETRIES, self._symmetry_table)

    def _scaled(self, pixels: Tensor) -> Tensor:
        return (255 - pixels if self.dataset.invert else pixels) * (self.dataset.pixel_scale / 255)


def _repeated(labels: Tensor, times: int) -> Tensor:
    return labels[:, None].expand(-1, times).flatten()


class _ClassFeatures:
    """Encodes each variant once, when a stream first needs it, as far as memory allows.

    A variant's images always form one batch, so its features don't depend on what ran before.
    """

    def __init__(self, problem: ImageProblem, encode: Encode, samples: int) -> None:
        self._problem, self._encode = problem, encode
        self._positions = torch.arange(samples, device=problem.device)
        self._known: dict[int, int] = {}
        self._slots = self._positions.new_zeros(len(problem.data.starts) * SYMMETRIES)
        self._cached = False
        one = encode(problem.training_inputs(1))[0]
        budget = torch.cuda.mem_get_info(one.device)[0] // 4 if one.is_cuda else _CACHE_BYTES
        splits = problem.data.splits
        variants = len(splits["test"]) + SYMMETRIES * len(splits["validation"])
        capacity = min(variants, budget // (samples * one.numel() * one.element_size()))
        self._table = one.new_empty(capacity, samples, *one.shape)

    def prepare(self, keys: Tensor) -> None:
        wanted = set(np.unique(keys[..., 0].numpy()).tolist())
        self._cached = len(wanted) <= len(self._table)
        if not self._cached:
            return
        if len(wanted.union(self._known)) > len(self._table):
            self._known.clear()
        for variant in wanted.difference(self._known):
            slot = self._known[variant] = len(self._known)
            variants = torch.full_like(self._positions, variant)
            self._table[slot] = self._encode(self._problem.inputs(variants, self._positions))
            self._slots[variant].fill_(slot)

    def __call__(self, keys: Tensor) -> Tensor:
        variants, positions = keys.reshape(-1, 2).unbind(1)
        if self._cached:
            rows = self._slots[variants] * len(self._positions) + positions
            features = self._table.flatten(0, 1).index_select(0, rows)
        else:
            features = self._encode(self._problem.inputs(variants, positions))
        return features.reshape(*keys.shape[:-1], *features.shape[1:])
