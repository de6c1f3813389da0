"""What a problem offers: batches, episodes and streams."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.model import Model, Shape
from oml_runner.learning.criteria import Criterion
from oml_runner.spec.pretraining import Episodic

Split = Literal["validation", "test"]
Encode = Callable[[Tensor], Tensor]


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    output: Tensor | None = None
    """The one output that each sample trains, where each task has its own."""


class Episode(NamedTuple):
    """The trajectory task by task, then the samples to remember, then the unseen queries."""

    inputs: Tensor
    targets: Tensor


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

    def prepare(self, keys: Tensor) -> None:
        """Announce, on the CPU, the tasks that will be asked for until the next call."""

    def __call__(self, keys: Tensor) -> Tensor: ...


class StreamSource(Protocol):
    """What evaluation needs. Streams are drawn on the CPU, and so are the same on every device."""

    device: torch.device
    loss: Criterion

    def stream_outputs(self, protocol: Evaluation, length: int) -> int: ...

    def stream(
        self, split: Split, length: int, protocol: Evaluation, rng: np.random.Generator
    ) -> Stream: ...

    def features(self, encode: Encode, samples: int) -> Features:
        """`samples` is how many samples of each class or function a stream holds."""

    def training_inputs(self, count: int) -> Tensor:
        """Fixed inputs from all over the training split."""


class Problem(StreamSource, Protocol):
    """What pretraining needs besides. Its samples are drawn on the device."""

    input_shape: Shape

    def pretraining_outputs(self, model: Model, *, supervised: bool) -> int: ...

    def batch(self, size: int, generator: torch.Generator) -> Batch: ...

    def episode(self, method: Episodic, generator: torch.Generator) -> Episode: ...


def unseen_queries(method: Episodic) -> int:
    """The samples of each task that an episode needs beyond its trajectory."""
    return 0 if method.query_from == "trajectory" else method.queries
