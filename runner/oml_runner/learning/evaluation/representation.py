"""A finished network, divided into frozen layers and layers that learn online."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.learning import devices
from oml_runner.learning.encoders.blocks import Block, ForeignBlock, draw
from oml_runner.learning.encoders.network import Encoder, Network, build_head
from oml_runner.learning.fast.conv_sgd import Window
from oml_runner.learning.independence import PROBE_SAMPLES, require_independent
from oml_runner.learning.online.heads import (
    ConvolutionalHead,
    DenseHead,
    Head,
    ModuleHead,
    is_dense,
)
from oml_runner.learning.problems.interface import Features, Problem
from oml_runner.learning.randomness import seed_globals

_SHOWN_SAMPLES = 3
_ENCODED_VALUES = 2**18
"""Input values in one pass of the frozen layers on a CPU, which bounds its memory."""


class OnlineLayers(NamedTuple):
    head: Head
    encoder_weights: list[Tensor]
    """The encoder's weights that learn online. The head's follow them."""


class Representation:
    """Serves all the evaluations of one network, which so share its features. It takes the network
    over: batch normalisation keeps its stored statistics from here on."""

    def __init__(self, network: Network, problem: Problem) -> None:
        self._fixed = {id(weight) for weight in network.parameters() if not weight.requires_grad}
        self.network = network.eval().requires_grad_(False)
        self.problem = problem
        self._features: dict[tuple[int, int | None], Features] = {}
        self._statistics: dict[int, dict[str, NDArray[Any]]] = {}
        has_foreign = any(isinstance(part, ForeignBlock) for part in network.encoder.modules())
        if has_foreign or not is_dense(network.head):
            inputs = problem.training_inputs(PROBE_SAMPLES)
            require_independent("the encoder", network.encoder, inputs)
            if not is_dense(network.head):
                require_independent("the head", network, inputs)

    def features(self, protocol: Evaluation) -> Features:
        """The outputs of the layers that run before any that learns."""
        encoder = self.network.encoder
        start, samples = key = self.features_key(protocol)
        if key not in self._features:
            frozen = encoder if start == len(encoder.layers) else encoder.layers[:start]
            # Only the latest is kept, because each holds a table of features.
            self._features.clear()
            self._features[key] = self.problem.features(lambda x: _in_pieces(frozen, x), samples)
        return self._features[key]

    def features_key(self, protocol: Evaluation) -> tuple[int, int | None]:
        """The layers that make the features, and how many of a class's first samples need them."""
        samples = None if protocol.draw_samples else protocol.train_samples + protocol.test_samples
        return self._first_online_layer(protocol), samples

    def _frozen_layers(self, protocol: Evaluation) -> int:
        frozen = protocol.frozen_layers
        return len(self.network.encoder.layers) if frozen == "encoder" else frozen

    def _first_online_layer(self, protocol: Evaluation) -> int:
        encoder, frozen = self.network.encoder, self._frozen_layers(protocol)
        # The gate needs the raw inputs, so a gated encoder that learns is run whole at every step.
        return frozen if encoder.gate is None or frozen == len(encoder.layers) else 0

    def online_layers(self, protocol: Evaluation, outputs: int) -> OnlineLayers:
        network, criterion = self.network, self.problem.criterion
        encoder, layers = network.encoder, list(network.encoder.layers)
        learning = layers[self._frozen_layers(protocol) :]
        weights: list[Tensor] = [
            weight
            for weight in nn.Sequential(*learning).parameters()
            if id(weight) not in self._fixed
        ]
        maps = [layer.map for layer in learning if isinstance(layer, Block) and layer.is_plain]
        windows = [
            Window(map.stride[0], int(map.padding[0])) for map in maps if isinstance(map, nn.Conv2d)
        ]
        plain = len(maps) == len(learning) and len(weights) == 2 * len(learning)
        plain &= not (learning and (encoder.gate or encoder.unit_length))
        plain &= not self._keeps_own_head(protocol, outputs)
        if plain and not windows:
            return OnlineLayers(DenseHead(criterion), weights)
        with torch.device("meta"):  # Its weights are always replaced.
            head: nn.Module = build_head([*network.widths[:-1], outputs])
        if self._keeps_own_head(protocol, outputs):
            head = ForeignBlock(network.head)
        rest = layers[self._first_online_layer(protocol) :]
        body = Encoder(rest, encoder.gate, encoder.unit_length) if learning else nn.Identity()
        module = nn.Sequential(body, head)
        wanted = {id(weight) for weight in [*weights, *head.parameters()]}
        names = [name for name, weight in module.named_parameters() if id(weight) in wanted]
        if plain:
            return OnlineLayers(ConvolutionalHead(criterion, module, names, windows), weights)
        return OnlineLayers(ModuleHead(criterion, module, names), weights)

    def _keeps_own_head(self, protocol: Evaluation, outputs: int) -> bool:
        """A head that a method put in can't be redrawn in part: it is kept whole, or not at all."""
        fits = protocol.reset == "none" and outputs == self.network.widths[-1]
        return fits and not is_dense(self.network.head)

    def starting_head(
        self, protocol: Evaluation, outputs: int, generator: torch.Generator
    ) -> list[Tensor]:
        """One stream's head: matrices and biases in turn, kept or redrawn as the protocol says."""
        trained: list[Tensor] = list(self.network.head.parameters())
        if self._keeps_own_head(protocol, outputs):
            return trained
        kept = {"head": 0, "last_layer": len(trained) - 2, "none": len(trained)}[protocol.reset]
        if outputs != self.network.widths[-1]:
            kept = min(kept, len(trained) - 2)
        head = trained[:kept] if kept and is_dense(self.network.head) else []
        widths = [*self.network.widths[:-1], outputs]
        for layer in range(len(head) // 2, len(widths) - 1):
            matrix = torch.zeros(widths[layer + 1], widths[layer], dtype=self.dtype)
            bias = matrix.new_zeros(len(matrix))
            if layer < len(widths) - 2 or protocol.output_init == "random":
                draw(matrix, bias, self.network.init, generator)
            head += [matrix.to(self.problem.device), bias.to(self.problem.device)]
        return head

    @property
    def dtype(self) -> torch.dtype:
        return next(self.network.head.parameters()).dtype

    def statistics(self, samples: int) -> dict[str, NDArray[Any]]:
        """How sparse the encoder's features are on training inputs."""
        if samples not in self._statistics:
            seed_globals("statistics")
            features = _in_pieces(self.network.encoder, self.problem.training_inputs(samples))
            active = features > 0
            stride = max(1, len(features) // _SHOWN_SAMPLES)
            found = {
                "active_fraction": active.double().mean(),
                "dead_fraction": (~active.any(0)).double().mean(),
                "mean_activation": features.mean(0),
                "sample_activation": features[::stride][:_SHOWN_SAMPLES].clone(),
            }
            self._statistics[samples] = {name: value.cpu().numpy() for name, value in found.items()}
        return self._statistics[samples]


def _in_pieces(module: nn.Module, inputs: Tensor) -> Tensor:
    rows = max(1, devices.batch_scale(inputs.device) * _ENCODED_VALUES // inputs[0].numel())
    pieces: list[Tensor] = [module(piece) for piece in torch.split(inputs, rows)]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)
