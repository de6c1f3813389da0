"""A finished network, cut into frozen layers and layers that learn online."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.model import Linear
from oml_runner.learning.encoders.network import Block, Encoder, Network, build_head, draw
from oml_runner.learning.online.heads import Copies, DenseHead, ModuleHead
from oml_runner.learning.problems.interface import Features, StreamSource

_SHOWN_SAMPLES = 3
_ENCODED_VALUES = 2**18
"""Input values in one pass of the frozen layers, which bounds its memory."""


@dataclass(frozen=True)
class Cut:
    features: Features
    copies: Copies
    encoder_weights: list[Tensor]
    """The encoder's weights that learn online. The head's follow them."""


class Representation:
    """Serves all the evaluations of one network, which so share its features. It takes the network
    over: batch normalisation keeps its stored statistics from here on."""

    def __init__(self, network: Network, problem: StreamSource) -> None:
        self.network = network.eval().requires_grad_(False)
        self.problem = problem
        self._cuts: dict[tuple[int, int], Cut] = {}
        self._statistics: dict[int, dict[str, NDArray[Any]]] = {}

    def cut(self, protocol: Evaluation) -> Cut:
        frozen = protocol.frozen_layers
        depth = len(self.network.encoder.layers) if frozen == "encoder" else frozen
        key = (depth, protocol.train_samples + protocol.test_samples)
        if key not in self._cuts:
            # Only the latest is kept, because each holds a table of features.
            self._cuts.clear()
            self._cuts[key] = self._cut(*key)
        return self._cuts[key]

    def _cut(self, depth: int, samples: int) -> Cut:
        encoder, loss = self.network.encoder, self.problem.loss
        layers = list(encoder.layers)
        weights: list[Tensor] = [w for layer in layers[depth:] for w in layer.parameters()]
        copies: Copies = DenseHead(loss)
        frozen: nn.Module = encoder
        if depth < len(layers):
            # The gate needs the raw inputs, so a gated encoder is run whole at every step.
            start = depth if encoder.gate is None else 0
            frozen = nn.Sequential(*layers[:start])
            if encoder.gate or encoder.unit_length or not all(map(_is_plain, layers[depth:])):
                rest = Encoder(layers[start:], encoder.gate, encoder.unit_length)
                module = nn.Sequential(rest, build_head(self.network.widths))
                learning = {id(weight) for weight in [*weights, *module[1].parameters()]}
                names = [name for name, w in module.named_parameters() if id(w) in learning]
                copies = ModuleHead(loss, module, names)
        features = self.problem.features(lambda inputs: _in_pieces(frozen, inputs), samples)
        return Cut(features, copies, weights)

    def starting_head(
        self, protocol: Evaluation, outputs: int, generator: torch.Generator
    ) -> list[Tensor]:
        """One stream's head: matrices and biases in turn, kept or redrawn as the protocol says."""
        trained: list[Tensor] = list(self.network.head.parameters())
        kept = {"head": 0, "last_layer": len(trained) - 2, "none": len(trained)}[protocol.reset]
        if outputs != self.network.widths[-1]:
            kept = min(kept, len(trained) - 2)
        head, widths = trained[:kept], [*self.network.widths[:-1], outputs]
        for layer in range(kept // 2, len(widths) - 1):
            matrix = torch.zeros(widths[layer + 1], widths[layer], dtype=trained[0].dtype)
            bias = matrix.new_zeros(len(matrix))
            if layer < len(widths) - 2 or protocol.output_init == "random":
                draw(matrix, bias, self.network.init, generator)
            head += [matrix.to(self.problem.device), bias.to(self.problem.device)]
        return head

    def statistics(self, samples: int) -> dict[str, NDArray[Any]]:
        """How sparse the encoder's features are on training inputs."""
        if samples not in self._statistics:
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


def _is_plain(layer: nn.Module) -> bool:
    """Whether the layer is like one of the head's own."""
    return (
        isinstance(layer, Block)
        and isinstance(layer.layer, Linear)
        and (layer.layer.norm, layer.layer.activation) == ("none", "relu")
    )


def _in_pieces(module: nn.Module, inputs: Tensor) -> Tensor:
    rows = max(1, _ENCODED_VALUES // inputs[0].numel())
    pieces: list[Tensor] = [module(piece) for piece in torch.split(inputs, rows)]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)
