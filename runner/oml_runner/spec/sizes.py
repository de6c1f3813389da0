"""Refuse runs that no machine could hold. The limits lie far above the paper's sizes."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from oml_runner.kinds.configs import RunConfig
from oml_runner.kinds.model import Conv, Linear, Shape, shapes
from oml_runner.spec.datasets import Sine
from oml_runner.spec.mistakes import Mistake
from oml_runner.spec.online import Mer, Oracle, Replay
from oml_runner.spec.pretraining import Episodic, Supervised, Trained
from oml_runner.spec.toml_file import Key

MAX_WEIGHTS = 2 * 10**9
MAX_VALUES = 10**10
MAX_CANDIDATES = 10_000

_Amounts = dict[Key, int]


def check_sizes(config: RunConfig) -> Iterator[Mistake]:
    """The layers' shapes must already be known to fit together."""
    if (candidates := math.prod(map(len, config.online.searched().values()))) > MAX_CANDIDATES:
        found = f"its lists of candidates make {candidates:,} combinations"
        yield Mistake(("online",), f"{found}, past the limit of {MAX_CANDIDATES:,}. Shorten them")
    weights = _weights(config)
    if (total := sum(weights.values())) > MAX_WEIGHTS:
        found = f"takes the network to {total:,} weights, past the limit of {MAX_WEIGHTS:,}"
        yield Mistake(max(weights, key=weights.__getitem__), f"{found}. Make it narrower")
        return
    values = _values(config)
    if values[key := max(values, key=values.__getitem__)] > MAX_VALUES:
        found = f"needs {values[key]:,} numbers in memory at once, past the limit of {MAX_VALUES:,}"
        yield Mistake(key, f"{found}. Lower it, or the sizes that it multiplies")


def _weights(config: RunConfig) -> _Amounts:
    model, shape = config.model, config.dataset.input_shape
    weights: _Amounts = {}
    for name, layers in (("encoder", model.encoder), ("gate", model.gate)):
        for position, count in enumerate(_layer_weights(layers, shape)):
            weights["model", name, position] = count
    widths = [model.features(shape), *model.head_widths]
    if model.gate:
        weights["model", "gate"] = math.prod(shapes(model.gate, shape)[-1]) * widths[0]
    weights["model", "head_widths"] = sum(map(math.prod, pairwise(widths)))
    for table, outputs in (("model", model.outputs), ("evaluation", config.evaluation.outputs)):
        weights[table, "outputs"] = widths[-1] * outputs if isinstance(outputs, int) else 0
    if isinstance(config.dataset, Sine) and isinstance(config.pretrain, Supervised):
        weights["dataset", "train_functions"] = widths[-1] * config.dataset.train_functions
    return weights


def _layer_weights(layers: Sequence[Conv | Linear], input_shape: Shape) -> Iterator[int]:
    for layer, shape in zip(layers, shapes(layers, input_shape), strict=False):
        if isinstance(layer, Conv):
            yield shape[0] * layer.kernel**2 * layer.channels
        else:
            yield math.prod(shape) * layer.width


def _values(config: RunConfig) -> _Amounts:
    """The size of the largest array that each budget leads to, at the least."""
    method, learner, protocol = config.pretrain, config.online, config.evaluation
    sizes = [math.prod(s) for s in shapes(config.model.encoder, config.dataset.input_shape)]
    values: _Amounts = {("model", "encoder", n): size for n, size in enumerate(sizes[1:])}
    if max(sizes) > MAX_VALUES:
        return values
    widest, features, length = max(sizes), sizes[-1], protocol.learned[-1]
    for name in ("train_samples", "test_samples"):
        values["evaluation", name] = length * getattr(protocol, name) * features
    values["evaluation", "representation_samples"] = protocol.representation_samples * features
    candidates = math.prod(map(len, learner.searched().values()))
    values["evaluation", "tuning_streams"] = (
        len(protocol.learned) * candidates * protocol.tuning_streams
    )
    if isinstance(method, Supervised):
        values["pretrain", "batch_size"] = method.batch_size * widest
    if isinstance(method, Episodic):
        for name in ("shots", "queries"):
            values["pretrain", name] = method.tasks * getattr(method, name) * widest
    if isinstance(method, Trained) and (probe := method.validation).every:
        for name in ("train_samples", "test_samples"):
            values["pretrain", "validation", name] = probe.learned * getattr(probe, name) * features
    if isinstance(learner, Oracle):
        values["online", "passes"] = learner.passes * length * protocol.train_samples
    if isinstance(learner, Replay | Mer):
        values["online", "replayed"] = learner.replayed * length * protocol.train_samples
    return values
