"""What a problem offers: batches, episodes and streams."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

from oml_runner import nn
from oml_runner.core.lazy import NDArray, Tensor, np, torch
from oml_runner.io.repeated_samples import Samples
from oml_runner.layers.base import TensorSpec

Split = Literal["validation", "test"]
Amount = int | Literal["all"]
Numbers: TypeAlias = "NDArray[np.int64]"
Encode = Callable[["Tensor"], "Tensor"]
Cache = Callable[[str, Callable[[], "Tensor"]], "Tensor"]
"""It gives the tensor of a name, and calls the function only if it doesn't know that one yet."""


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    functions: Tensor | None = None
    """In a batch for regression, the training function that each sample belongs to."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        """Apply the same change to the inputs and to the targets."""
        return Batch(change(self.inputs), change(self.targets))


class EpisodeShape(Protocol):
    """The keys of an episodic method that say what an episode holds."""

    episodes_per_step: int
    tasks: int
    shots: int
    remember: int
    halves: bool
    neighbours: int

    @property
    def unseen_queries(self) -> int: ...
    @property
    def relabels(self) -> bool: ...


class Episode(NamedTuple):
    support: Batch
    """Task by task."""
    query: Batch


class Sampling(NamedTuple):
    """How a stream draws its classes or functions, and the samples of each."""

    split: Split
    train_samples: Amount
    test_samples: Amount
    held_out: int | Literal["fifth"] = 0
    """Unless it is 0, so many of the training samples take the place of the test samples."""
    class_order: str = "random"
    replacement: bool = False
    draw_samples: bool = True
    keep_copies: bool = False
    fixed_pools: bool = False
    """Whether a sample that any stream learns must never test one, because it may have tuned."""

    def of_endless_samples(self) -> tuple[int, int]:
        """Return how many samples of a generated function are learned, and how many score it."""
        # The protocol refuses "all" for such data.
        train, held_out = int(self.train_samples), int(self.held_out)
        return train - held_out, held_out or int(self.test_samples)


class Drawn(NamedTuple):
    """A stream's training or test samples, class after class."""

    keys: Tensor
    """[sample, ...]. A key stands for an input until the problem or `Features` resolves it."""
    targets: Tensor
    """[sample] or [sample, output]. A class's label is its place in the stream."""
    sizes: Numbers
    """[class or function]"""

    @property
    def labels(self) -> Numbers:
        """Return the position of each sample's class or function."""
        return np.arange(len(self.sizes)).repeat(self.sizes)


def fifth_of(samples: int) -> int:
    """Return how many of a class's samples are set aside where no number is given."""
    return math.ceil(samples / 5)


class Features(Protocol):
    """A function from keys to the outputs of the frozen layers."""

    table_bytes: int
    """The memory that it has set aside."""
    encoded_classes: float
    """How many classes' worth of samples it has encoded to keep."""

    def prepare(self, keys: Tensor) -> None:
        """Announce, on the CPU, the classes that will be asked for until the next call."""

    def __call__(self, keys: Tensor) -> Tensor: ...


@dataclass
class FreshFeatures:
    """The features of inputs that no two streams share, so that nothing is worth keeping."""

    encode: Encode
    """It maps keys [sample, value] to their features."""
    table_bytes: int = 0
    encoded_classes: float = 0

    def prepare(self, keys: Tensor) -> None:
        pass

    def __call__(self, keys: Tensor) -> Tensor:
        return torch.unflatten(self.encode(keys.flatten(0, -2)), 0, keys.shape[:-1])


class Problem(ABC):
    """Pretraining's samples are drawn on the device. Streams are drawn on the CPU, and so are the
    same on every device."""

    device: torch.device
    criterion: nn.Criterion
    input_spec: TensorSpec
    target_size: int | None
    """The number of values in a target of regression. None for classes."""
    samples: Samples | None = None
    """None if they are generated."""
    values_per_key = 2
    """The numbers by which a stream names each sample."""

    @property
    def has_classes(self) -> bool:
        return isinstance(self.criterion, nn.CrossEntropy)

    @abstractmethod
    def pretraining_outputs(self, asked: int | str, *, per_function: bool) -> int: ...

    @abstractmethod
    def batch(self, size: int, generator: torch.Generator) -> Batch: ...

    @abstractmethod
    def episode(self, method: EpisodeShape, generator: torch.Generator) -> Batch:
        """Draw the support samples task by task, those to remember, and the unseen queries."""

    def episodes(self, method: EpisodeShape, generator: torch.Generator) -> Batch:
        """Draw the samples of all of a step's episodes, one episode after another."""
        first, *others = (self.episode(method, generator) for _ in range(method.episodes_per_step))
        if not others:
            return first
        inputs, targets, _ = zip(first, *others, strict=True)
        return Batch(torch.cat(inputs), torch.cat(targets))

    @abstractmethod
    def draw(
        self, length: int, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Drawn, Drawn]:
        """Draw `length` classes or functions, and return their training and test samples."""

    @abstractmethod
    def raw_inputs(self, keys: Tensor, augmentation: torch.Generator | None = None) -> Tensor:
        """Return the network's inputs for `keys` [sample, ...]. A generator augments them."""

    @abstractmethod
    def features(self, encode: Encode, samples: int | None) -> Features:
        """Cache features for streams that take a class's first `samples`, or any if it is None."""

    @abstractmethod
    def training_inputs(self, count: int) -> Tensor:
        """Return fixed inputs from all over the training split, or else from the next one."""

    def streamed_classes(self, length: int, streams: Mapping[Split, int]) -> int:
        """Return about how many classes are encoded for so many streams of each split."""
        return 0

    def keep_few_classes(self) -> None:  # noqa: B027 (it is optional)
        """Make streams of any length repeat a few classes from now on, for a forecast."""

    def class_keys(self) -> list[Tensor]:
        """Return the keys of each test class, if classes are encoded ahead."""
        return []

    def encode_once(self, layer: Encode, cache: Cache) -> None:  # noqa: B027 (it is optional)
        """Let this frozen `layer`'s cached outputs stand in for the inputs from now on."""


def divided(size: int, train: Amount, test: Amount) -> tuple[int, int]:
    """Return how many of a class's samples train and test, where no official split says so."""
    if test == "all":
        test = fifth_of(size) if train == "all" else size - train
    return size - test if train == "all" else train, test
