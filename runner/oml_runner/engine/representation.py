"""A finished network, divided into frozen layers and layers that learn online."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from oml_runner.core.seeds import SeedKey, derive, seed_globals
from oml_runner.datasets.problem import Encode, Features, Problem
from oml_runner.nn import devices
from oml_runner.nn.blocks import Block, ForeignBlock
from oml_runner.nn.calling import copy_of
from oml_runner.nn.criteria import Criterion
from oml_runner.nn.fast.conv_sgd import Window
from oml_runner.nn.independence import PROBE_SAMPLES, require_independent
from oml_runner.nn.init import draw
from oml_runner.nn.modes import EvaluationOnly, bearing_single_values
from oml_runner.nn.network import Encoder, Network, build_head
from oml_runner.nn.online_layers import (
    ConvolutionalLayers,
    DenseLayers,
    ModuleLayers,
    OnlineLayers,
    TrainingLayers,
    is_dense,
)
from oml_runner.scenarios.protocol import Evaluation

_WITH_MODES = (nn.BatchNorm1d, nn.BatchNorm2d, ForeignBlock)
"""The modules that may act otherwise in training mode."""
_SHOWN_SAMPLES = 3
_ENCODED_VALUES = 2**18
"""Input values in one pass of the frozen layers on a CPU, which bounds its memory."""


class Representation:
    """A network that all its evaluations share, with its features. Only copies of it learn."""

    def __init__(
        self, network: Network, problem: Problem, redraw: Callable[[int], Network] | None = None
    ) -> None:
        """`redraw` builds the network anew from a seed."""
        self._redraw = redraw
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

    def of_stream(self, protocol: Evaluation, name: SeedKey) -> "Representation":
        """Return the network that the stream of this name starts from."""
        if protocol.reset != "network":
            return self
        assert self._redraw is not None
        return Representation(self._redraw(derive(*name, "network")), self.problem)

    def criterion(self, protocol: Evaluation) -> Criterion:
        return protocol.scenario.criterion(self.problem.criterion, protocol.classes_per_task)

    def _frozen_part(self, protocol: Evaluation) -> nn.Module:
        encoder, start = self.network.encoder, self._first_online_layer(protocol)
        return encoder if start == len(encoder.layers) else encoder.layers[:start]

    def frozen(self, protocol: Evaluation) -> Encode:
        """Return the layers that run before any that learns, as a function."""
        return functools.partial(_in_pieces, self._frozen_part(protocol))

    def shared_inputs(self, protocol: Evaluation, announced: Tensor) -> Encode | None:
        """Return a function from keys to the frozen layers' outputs, if streams share those.

        The `announced` keys name the classes that will be asked for.
        """
        if not self._first_online_layer(protocol):
            return self.problem.raw_inputs
        if protocol.reset == "network" and self._frozen_part(protocol).state_dict():
            return None
        (features := self.features(protocol)).prepare(announced)
        return features

    def features(self, protocol: Evaluation) -> Features:
        """Return the cached outputs of the frozen layers."""
        if (key := self.features_key(protocol)) not in self._features:
            # Only the latest is kept, because each holds a table of features.
            self._features.clear()
            self._features[key] = self.problem.features(self.frozen(protocol), key[1])
        return self._features[key]

    def features_key(self, protocol: Evaluation) -> tuple[int, int | None]:
        """Return how many layers make the features, and how many samples of a class need them."""
        samples = None if protocol.draw_samples else protocol.samples_per_class
        return self._first_online_layer(protocol), samples

    def _frozen_layers(self, protocol: Evaluation) -> int:
        frozen = protocol.frozen_layers
        return len(self.network.encoder.layers) if frozen == "encoder" else frozen

    def _first_online_layer(self, protocol: Evaluation) -> int:
        encoder, frozen = self.network.encoder, self._frozen_layers(protocol)
        return 0 if encoder.needs_raw_inputs and frozen < len(encoder.layers) else frozen

    def _learning_layers(self, protocol: Evaluation) -> list[nn.Module]:
        return list(self.network.encoder.layers)[self._frozen_layers(protocol) :]

    def learning_weights(self, protocol: Evaluation) -> list[Tensor]:
        """Return the encoder's weights that learn online. The head's follow them."""
        weights = nn.Sequential(*self._learning_layers(protocol)).parameters()
        return [weight for weight in weights if id(weight) not in self._fixed]

    def online_layers(self, protocol: Evaluation, outputs: int) -> OnlineLayers:
        """Return the layers that learn online, on the fastest path that computes them."""
        encoder, criterion = self.network.encoder, self.criterion(protocol)
        learning = self._learning_layers(protocol)
        maps = [layer.map for layer in learning if isinstance(layer, Block) and layer.is_bare]
        windows = [
            Window(map.stride[0], int(map.padding[0])) for map in maps if isinstance(map, nn.Conv2d)
        ]
        bare = 2 * len(maps) == 2 * len(learning) == len(self.learning_weights(protocol))
        bare &= not (learning and (encoder.needs_raw_inputs or encoder.unit_length))
        bare &= not self._keeps_own_head(protocol, outputs)
        if bare and not windows:
            return DenseLayers(criterion)
        module, names = self._online_module(protocol, outputs)
        if bare:
            return ConvolutionalLayers(criterion, module, names, windows)
        has_modes = any(isinstance(part, _WITH_MODES) for part in module.modules())
        if protocol.training_mode and has_modes:
            return TrainingLayers(criterion, bearing_single_values(copy_of(module)), names)
        return ModuleLayers(criterion, module, names)

    def _online_module(self, protocol: Evaluation, outputs: int) -> tuple[nn.Module, list[str]]:
        """Return the layers after the frozen ones with a head, and the names of what learns."""
        network, encoder = self.network, self.network.encoder
        with torch.device("meta"):  # Its weights are always replaced.
            head: nn.Module = build_head([*network.widths[:-1], outputs])
        if self._keeps_own_head(protocol, outputs):
            head = ForeignBlock(network.head)
        body: nn.Module = nn.Identity()
        if learning := self._learning_layers(protocol):
            before = list(encoder.layers)[self._first_online_layer(protocol) : -len(learning)]
            gate = encoder.gate and EvaluationOnly(encoder.gate).eval()
            rest = [*(EvaluationOnly(layer).eval() for layer in before), *learning]
            body = Encoder(rest, gate, encoder.unit_length, encoder.views)
        module = nn.Sequential(OrderedDict(encoder=body, head=head))
        wanted = {id(weight) for weight in [*self.learning_weights(protocol), *head.parameters()]}
        return module, [name for name, weight in module.named_parameters() if id(weight) in wanted]

    def trainable_copy(self, protocol: Evaluation, outputs: int, start: list[Tensor]) -> nn.Module:
        """Return the layers that learn online as a module of its own, with these weights."""
        shared, names = self._online_module(protocol, outputs)
        # Users flatten weights with `view`, which takes the usual layout in memory.
        weights = (
            nn.Parameter(w.detach().clone(memory_format=torch.contiguous_format)) for w in start
        )
        return copy_of(shared, dict(zip(map(shared.get_parameter, names), weights, strict=True)))

    def _keeps_own_head(self, protocol: Evaluation, outputs: int) -> bool:
        """Return whether a method's own head stays. It can't be redrawn in part."""
        fits = protocol.reset == "none" and outputs == self.network.widths[-1]
        return fits and not is_dense(self.network.head)

    def starting_head(
        self, protocol: Evaluation, outputs: int, generator: torch.Generator
    ) -> list[Tensor]:
        """Return one stream's matrices and biases in turn, kept or redrawn as the protocol says."""
        trained: list[Tensor] = list(self.network.head.parameters())
        if self._keeps_own_head(protocol, outputs):
            return trained
        kept = {"last_layer": len(trained) - 2, "none": len(trained)}.get(protocol.reset, 0)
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
        """Measure how sparse the encoder's features are on training inputs."""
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
    if isinstance(module, nn.Sequential) and not module:
        return inputs
    rows = max(1, devices.batch_scale(inputs.device) * _ENCODED_VALUES // inputs[0].numel())
    return joined([module(piece) for piece in torch.split(inputs, rows)])


def joined(pieces: list[Tensor]) -> Tensor:
    """Concatenate the pieces, without copying a lone one."""
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)
