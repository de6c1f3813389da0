"""A network is an encoder and a head."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oml_runner.core.errors import InputError
from oml_runner.core.seeds import SeedKey, seeded_globals, torch_generator
from oml_runner.nn.init import Init, draw
from oml_runner.nn.transforms import symmetric_copies


class Encoder(nn.Module):
    """The paper's RLN, which maps inputs to flat features."""

    inputs: Any = None
    """How the inputs of a loaded encoder are prepared."""
    seen: Sequence[str] = ()
    """The digests of the samples that trained a loaded encoder."""

    def __init__(
        self,
        layers: Sequence[nn.Module],
        gate: nn.Module | None = None,
        unit_length: bool = False,
        views: int = 1,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.gate = gate
        self.unit_length = unit_length
        self.views = views

    @property
    def needs_raw_inputs(self) -> bool:
        """Whether its later layers can't be run on the stored outputs of its earlier ones."""
        return self.gate is not None or self.views > 1

    def forward(self, inputs: Tensor, gate: Tensor | None = None) -> Tensor:
        """Return the features. `gate` is the gating network's output, if it is already known."""
        features: Tensor
        if self.views == 1:
            features = self.layers(inputs).flatten(1)
        else:
            views = torch.stack(symmetric_copies(inputs, self.views), 1).flatten(0, 1)
            features = self.layers(views).unflatten(0, (len(inputs), self.views)).flatten(1)
        if self.gate is not None:
            features = features * (self.gate(inputs) if gate is None else gate)
        return F.normalize(features) if self.unit_length else features


class Network(nn.Module):
    def __init__(
        self,
        encoder: Encoder,
        widths: Sequence[int],
        init: Init = "kaiming",
        seed: int = 0,
        *,
        has_classes: bool = True,
    ) -> None:
        """Draw a head. `widths` are those of the features, its hidden layers and its outputs."""
        super().__init__()
        self.encoder, self.widths, self.init, self.seed = encoder, list(widths), init, seed
        self.has_classes = has_classes
        self.head: nn.Module = build_head(widths)
        self.prior: nn.Module | None = None
        """The parameters of the learner that pretraining goes through."""
        self._prior_owner: object = None
        for name, layer in self.head.named_children():
            if isinstance(layer, nn.Linear):
                draw(
                    layer.weight, layer.bias, init, torch_generator(seed, "weights", f"head.{name}")
                )

    @property
    def output_layer(self) -> nn.Linear:
        layer = self.head[-1] if isinstance(self.head, nn.Sequential) else self.head
        if not isinstance(layer, nn.Linear):
            raise InputError(
                "this method needs a head that ends in nn.Linear. If it has the key reset, "
                'set that to "none"'
            )
        return layer

    @property
    def hidden_layers(self) -> nn.Module:
        """The head without its output layer."""
        return nn.Sequential(*list(self.head.children())[:-1])

    @property
    def prior_seed_key(self) -> SeedKey:
        return (self.seed, "weights", "prior")

    def zap(self, classes: Tensor, generator: torch.Generator) -> None:
        """Redraw these classes' rows of the output layer. The biases stay."""
        layer = self.output_layer
        rows = layer.weight.new_empty(len(classes), layer.in_features)
        draw(rows, None, self.init, generator)
        layer.weight.index_copy_(0, classes, rows)

    def add_prior(self, build: Callable[[int, int], nn.Module | None], owner: object) -> None:
        with seeded_globals(*self.prior_seed_key):
            self.prior = build(self.widths[0], self.widths[-1])
        self._prior_owner = owner

    def prior_for(self, owner: object) -> nn.Module | None:
        """Return the prior, if it was trained for the learner of this identity."""
        return self.prior if owner == self._prior_owner else None

    def forward(self, inputs: Tensor, gate: Tensor | None = None) -> Tensor:
        outputs: Tensor = self.head(self.encoder(inputs, gate))
        return outputs


def build_head(widths: Sequence[int]) -> nn.Sequential:
    """Build the paper's TLN: linear layers with ReLU between them."""
    modules = [m for sizes in pairwise(widths) for m in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*modules[:-1])
