"""What a layer tells planning, and how it is built."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from oml_runner.kinds.kind import Kind

if TYPE_CHECKING:
    from torch import nn

    from oml_runner.learning.randomness import Purpose

Shape = tuple[int, ...]
Init = Literal["kaiming", "torch"]


class TensorSpec(NamedTuple):
    """One sample, as it enters or leaves a layer."""

    shape: Shape
    integer: bool = False
    """Such as tokens, for an embedding."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class LayerSummary(NamedTuple):
    output: TensorSpec
    weights: int
    products: int | None
    """Multiplications for one sample, if they are known."""
    batch_norm: bool


class Layer(Kind):
    @property
    def is_fixed(self) -> bool:
        """Whether it is the same function in every run, and passes its own outputs through."""
        return False

    def fetch(self) -> None:
        """Download what jobs will need, on the host that submits."""

    @abstractmethod
    def summary(self, inputs: TensorSpec) -> LayerSummary:
        """Raises `InputError` if the layer can't take these inputs."""

    @abstractmethod
    def build(self, inputs: TensorSpec, init: Init, purpose: Purpose) -> nn.Module:
        """The module, whose starting weights depend on `purpose` alone."""


def summaries(layers: Sequence[Layer], inputs: TensorSpec) -> Iterator[LayerSummary]:
    for layer in layers:
        yield (summary := layer.summary(inputs))
        inputs = summary.output
