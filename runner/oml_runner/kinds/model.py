"""The `[model]` table: an encoder (the paper's RLN) and a head (its TLN)."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from oml_runner.errors import InputError
from oml_runner.kinds.family import Family
from oml_runner.kinds.layers.base import Init, Layer, LayerSummary, TensorSpec, summaries
from oml_runner.kinds.layers.plain import PlainLayer
from oml_runner.kinds.mistakes import Mistake
from oml_runner.kinds.section import ClassesOnly, Count, Section

FORWARD_AND_BACK = 3
"""A gradient takes about this many times the multiplications of a prediction."""

LAYERS = Family(Layer, "an nn.Module class, or a function that returns a module", PlainLayer)
AnyLayer = Annotated[Layer, LAYERS]


class Model(Section):
    """The network."""

    encoder: Annotated[list[AnyLayer], Field(min_length=1, max_length=200)]
    """The encoder's layers, first to last."""
    gate: Annotated[list[AnyLayer], Field(max_length=200)] = Field(default=[])
    """ANML's second network. A linear layer and a sigmoid follow it, and multiply the features."""
    unit_length: bool = False
    """Scale each feature vector to length 1."""
    head_widths: Annotated[list[Count], Field(max_length=200)] = Field(default=[])
    """The head's hidden ReLU layers. Empty means a linear head."""
    outputs: Annotated[Count | Literal["classes"], ClassesOnly] = "classes"
    """The head's outputs in pretraining on classes: a number, or one per training class."""
    init: Init = "kaiming"
    """Kaiming normal weights with zero biases, or PyTorch's own smaller uniform start."""

    def check(self, inputs: TensorSpec) -> Iterator[Mistake]:
        """Whether each layer can take the output of the one before."""
        for name, layers in (("encoder", self.encoder), ("gate", self.gate)):
            fitting = 0
            try:
                for _ in summaries(layers, inputs):
                    fitting += 1
            except InputError as error:
                yield Mistake(("model", name, fitting), str(error))

    @property
    def fixed_layers(self) -> int:
        """The number of layers up to the last frozen backbone, which can't learn online."""
        return max((n for n, layer in enumerate(self.encoder, 1) if layer.is_fixed), default=0)

    def features(self, inputs: TensorSpec) -> int:
        *_, last = summaries(self.encoder, inputs)
        return last.output.size

    def head_products(self, inputs: TensorSpec, outputs: int) -> int:
        return sum(map(math.prod, pairwise([self.features(inputs), *self.head_widths, outputs])))


def total_products(layers: Sequence[LayerSummary]) -> int | None:
    known = [layer.products for layer in layers if layer.products is not None]
    return sum(known) if len(known) == len(layers) else None
