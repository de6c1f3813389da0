"""Streams of tasks that are given as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning.criteria import Criterion, CrossEntropy, SquaredError
from oml_runner.learning.problems.class_streams import class_stream
from oml_runner.learning.problems.interface import Encode, Features, Split, Stream


class Tasks(NamedTuple):
    inputs: Tensor
    """[task, sample, ...]"""
    targets: Tensor | None
    """[task, sample] for regression. Without them, each task is a class."""


class ArrayProblem:
    """Tasks are numbered through the test split, and then through the validation split."""

    def __init__(self, splits: Mapping[str, Tasks]) -> None:
        self._splits = splits
        self._regression = splits["test"].targets is not None
        self.device = splits["test"].inputs.device
        self.loss: Criterion = SquaredError() if self._regression else CrossEntropy()

    def stream_outputs(self, protocol: Evaluation, length: int) -> int:
        if self._regression:
            return 1
        return length if protocol.outputs == "classes" else protocol.outputs

    def stream(
        self, split: Split, length: int, protocol: Evaluation, rng: np.random.Generator
    ) -> Stream:
        inputs, targets = self._splits[split]
        first = 0 if split == "test" else len(self._splits["test"].inputs)
        stream = class_stream(first + np.arange(len(inputs)), length, protocol, rng)
        if targets is None:
            return stream
        train, test = (targets.cpu()[k[..., 0] - first, k[..., 1]] for k in stream[::2])
        return stream._replace(train_targets=train, test_targets=test)

    def features(self, encode: Encode, samples: int) -> Features:
        inputs = torch.cat([self._splits[s].inputs[:, :samples] for s in ("test", "validation")])
        features = encode(inputs.flatten(0, 1))
        return _Table(features.reshape(*inputs.shape[:2], *features.shape[1:]))

    def training_inputs(self, count: int) -> Tensor:
        return self._splits["validation"].inputs.flatten(0, 1)[:count]


@dataclass
class _Table:
    features: Tensor

    def prepare(self, keys: Tensor) -> None:
        pass

    def __call__(self, keys: Tensor) -> Tensor:
        return self.features[keys[..., 0], keys[..., 1]]
