"""What a layer tells planning, and how it is built."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from oml_runner.core.kind import Facts, Kind
from oml_runner.core.lazy import torch
from oml_runner.core.mistakes import Mistake
from oml_runner.core.seeds import SeedKey
from oml_runner.nn.init import Init


class TensorSpec(NamedTuple):
    """One sample, as it enters or leaves a layer."""

    shape: tuple[int, ...]
    integer: bool = False
    """True for integers, such as the tokens for an embedding."""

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
    kind: str

    def check(self, run: Facts) -> Iterable[Mistake]:
        """Yield what doesn't fit together, within this table or between it and the run."""
        return ()

    @property
    def is_fixed(self) -> bool:
        """True for a frozen pretrained layer, whose outputs can be cached."""
        return False

    def fetch(self) -> None:
        """Download what jobs will need, on the host that submits."""

    @abstractmethod
    def summary(self, inputs: TensorSpec) -> LayerSummary:
        """Return the layer's output and size. Raise `InputError` if it can't take these inputs."""

    @abstractmethod
    def build(self, inputs: TensorSpec, init: Init, seed_key: SeedKey) -> torch.nn.Module:
        """Build the module, whose starting weights depend on `seed_key` alone."""


def summaries(layers: Sequence[Layer], inputs: TensorSpec) -> Iterator[LayerSummary]:
    for layer in layers:
        yield (summary := layer.summary(inputs))
        inputs = summary.output


def build_layers(
    layers: Sequence[Layer], inputs: TensorSpec, init: Init, owner: SeedKey, name: str
) -> list[torch.nn.Module]:
    """Build the layers. The last part of the `owner`'s seed key is its name in the network."""
    built = []
    for position, layer in enumerate(layers):
        # Each layer has its own seed, so that arms with different heads start from one encoder.
        built.append(layer.build(inputs, init, (*owner[:-1], f"{owner[-1]}.{name}.{position}")))
        inputs = layer.summary(inputs).output
    return built
