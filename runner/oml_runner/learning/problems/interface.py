"""What a problem offers: batches, episodes and streams."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from oml_runner.data.copies import Samples
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.layers.base import TensorSpec
from oml_runner.kinds.methods.episodic import EpisodicMethod
from oml_runner.kinds.model import Model
from oml_runner.learning.criteria import Criterion, CrossEntropy

Split = Literal["validation", "test"]
Encode = Callable[[Tensor], Tensor]
Recall = Callable[[str, Callable[[], Tensor]], Tensor]
"""Gives the tensor of a name, and calls the function only if it doesn't know that one yet."""


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    functions: Tensor | None = None
    """In a batch for regression, the training function that each sample belongs to."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """The same change to the inputs and to the targets."""
        return Batch(change(self.inputs), change(self.targets))


class Episode(NamedTuple):
    support: Batch
    """Task by task."""
    query: Batch


class Stream(NamedTuple):
    """Everything is [class or function, sample, ...], in the order of learning.

    A key stands for an input until `Features` resolves it.
    """

    train_keys: Tensor
    train_targets: Tensor
    test_keys: Tensor
    test_targets: Tensor


class Features(Protocol):
    """Turns keys into the outputs of the frozen layers."""

    table_bytes: int
    """The memory that it has set aside."""
    encoded_classes: float
    """How many classes' worth of samples it has encoded to keep."""

    def prepare(self, keys: Tensor) -> None:
        """Announce, on the CPU, the tasks that will be asked for until the next call."""

    def __call__(self, keys: Tensor) -> Tensor: ...


class Problem(ABC):
    """Pretraining's samples are drawn on the device. Streams are drawn on the CPU, and so are the
    same on every device."""

    device: torch.device
    criterion: Criterion
    input_spec: TensorSpec
    samples: Samples | None = None
    """None if they are generated."""
    values_per_key = 2
    """The numbers by which a stream names each sample."""

    @property
    def has_classes(self) -> bool:
        return isinstance(self.criterion, CrossEntropy)

    @abstractmethod
    def pretraining_outputs(self, model: Model, *, per_function: bool) -> int: ...

    @abstractmethod
    def batch(self, size: int, generator: torch.Generator) -> Batch: ...

    @abstractmethod
    def episode(self, method: EpisodicMethod, generator: torch.Generator) -> Batch:
        """The support samples task by task, then those to remember, then the unseen queries."""

    @abstractmethod
    def stream(
        self, split: Split, length: int, protocol: Evaluation, rng: np.random.Generator
    ) -> Stream: ...

    def tuning_stream(self, length: int, protocol: Evaluation, rng: np.random.Generator) -> Stream:
        """A stream to choose candidates on. `protocol` is that of the reported streams."""
        split: Split = "validation" if protocol.tune_on == "validation" else "test"
        return self.stream(split, length, protocol.for_tuning(), rng)

    @abstractmethod
    def features(self, encode: Encode, samples: int | None) -> Features:
        """`samples` is how many samples a stream takes of each class. None if it draws them."""

    @abstractmethod
    def training_inputs(self, count: int) -> Tensor:
        """Fixed inputs from all over the training split, or without one from the next."""

    def streamed_classes(self, protocol: Evaluation) -> int:
        """About how many classes an evaluation encodes ahead of its streams."""
        return 0

    def keep_few_classes(self) -> None:  # noqa: B027 (it is optional)
        """For a forecast: from now on, streams of any length repeat a few classes."""

    def class_keys(self) -> list[Tensor]:
        """The keys of each test class, if classes are encoded ahead."""
        return []

    def encode_once(self, layer: Encode, recall: Recall) -> None:  # noqa: B027 (it is optional)
        """From now on it may give the outputs of this fixed `layer` in its inputs' place."""
