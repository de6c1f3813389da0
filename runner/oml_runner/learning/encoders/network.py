"""Build the network that a `[model]` table describes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oml_runner.errors import InputError
from oml_runner.kinds.configs import PretrainingConfig
from oml_runner.kinds.layers.base import Init, Layer, TensorSpec
from oml_runner.kinds.layers.linear import Linear
from oml_runner.kinds.learners.base import Learner
from oml_runner.kinds.model import Model
from oml_runner.learning.encoders.blocks import draw
from oml_runner.learning.online.heads import is_dense
from oml_runner.learning.problems.interface import Problem
from oml_runner.learning.randomness import Purpose, seeded_globals, torch_generator


class Encoder(nn.Module):
    """The paper's RLN: inputs to flat features."""

    inputs: Any = None
    """If it was loaded, how its inputs are prepared."""
    seen: Sequence[str] = ()
    """If it was loaded, the digests of the samples that trained it."""

    def __init__(
        self, layers: Sequence[nn.Module], gate: nn.Module | None = None, unit_length: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.gate = gate
        self.unit_length = unit_length

    def forward(self, inputs: Tensor, gate: Tensor | None = None) -> Tensor:
        """`gate` is the gating network's output on `inputs`, if that is already known."""
        features: Tensor = self.layers(inputs).flatten(1)
        if self.gate is not None:
            features = features * (self.gate(inputs) if gate is None else gate)
        return F.normalize(features) if self.unit_length else features


class Network(nn.Module):
    def __init__(
        self, encoder: Encoder, widths: Sequence[int], init: Init = "kaiming", seed: int = 0
    ) -> None:
        """`widths` are those of the features, the head's hidden layers and the outputs."""
        super().__init__()
        self.encoder, self.widths, self.init, self.seed = encoder, list(widths), init, seed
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
    def prior_purpose(self) -> Purpose:
        return (self.seed, "weights", "prior")

    def zap(self, classes: Tensor, generator: torch.Generator) -> None:
        """Redraw these classes' rows of the output layer. The biases stay."""
        layer = self.output_layer
        rows = layer.weight.new_empty(len(classes), layer.in_features)
        draw(rows, None, self.init, generator)
        layer.weight.index_copy_(0, classes, rows)

    def add_prior(self, learner: Learner) -> None:
        with seeded_globals(*self.prior_purpose):
            self.prior = learner.build_prior(self.widths[0], self.widths[-1])
        self._prior_owner = learner.code_identity

    def prior_for(self, learner: Learner) -> nn.Module | None:
        """The prior, if it was trained for this kind of learner."""
        return self.prior if learner.code_identity == self._prior_owner else None

    def forward(self, inputs: Tensor, gate: Tensor | None = None) -> Tensor:
        outputs: Tensor = self.head(self.encoder(inputs, gate))
        return outputs


class Body(nn.Module):
    """A network without its output layer."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.encoder, self.hidden = network.encoder, network.hidden_layers

    def forward(self, inputs: Tensor, gate: Tensor) -> Tensor:
        features: Tensor = self.hidden(self.encoder(inputs, gate))
        return features


def starting_network(config: PretrainingConfig, problem: Problem) -> Network:
    model, method, seed = config.model, config.pretrain, config.seed
    outputs = problem.pretraining_outputs(model, per_function=method.output_per_function)
    widths = [model.features(problem.input_spec), *model.head_widths, method.head_outputs(outputs)]
    network = Network(build_encoder(model, problem.input_spec, seed), widths, model.init, seed)
    with seeded_globals(seed, "weights", "method"):
        method.prepare(network)
    if is_dense(network.head):  # The method may have put in one of other widths.
        network.widths[1:] = [len(bias) for bias in list(network.head.parameters())[1::2]]
    return network.to(problem.device)


def build_head(widths: Sequence[int]) -> nn.Sequential:
    """The paper's TLN: linear layers with ReLU between them."""
    modules = [m for sizes in pairwise(widths) for m in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*modules[:-1])


def build_layers(
    layers: Sequence[Layer], inputs: TensorSpec, init: Init, owner: Purpose, name: str
) -> list[nn.Module]:
    """The last part of the `owner`'s purpose is its own name in the network."""
    built = []
    for position, layer in enumerate(layers):
        # A stream per layer, so that arms with different heads start from one encoder.
        built.append(layer.build(inputs, init, (*owner[:-1], f"{owner[-1]}.{name}.{position}")))
        inputs = layer.summary(inputs).output
    return built


def build_encoder(model: Model, inputs: TensorSpec, seed: int) -> Encoder:
    def blocks(layers: Sequence[Layer], name: str) -> list[nn.Module]:
        return build_layers(layers, inputs, model.init, (seed, "weights", "encoder"), name)

    gate = None
    if model.gate:
        to_features = Linear(kind="linear", width=model.features(inputs), activation="none")
        gate = nn.Sequential(*blocks([*model.gate, to_features], "gate"), nn.Sigmoid())
    return Encoder(blocks(model.encoder, "layers"), gate, model.unit_length)
