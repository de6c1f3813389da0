"""Refuse runs that no machine could hold. The limits lie far above the paper's sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from oml_runner.core.mistakes import Key, Mistake

if TYPE_CHECKING:
    from oml_runner.study.configs import RunConfig

MAX_WEIGHTS = 2 * 10**9
MAX_VALUES = 10**10
MAX_CANDIDATES = 10_000


def check_sizes(run: RunConfig) -> Iterator[Mistake]:
    """The layers' shapes must already be known to fit together."""
    if (candidates := _candidates(run)) > MAX_CANDIDATES:
        found = f"its lists of candidates make {candidates:,} combinations"
        yield Mistake(("online",), f"{found}, past the limit of {MAX_CANDIDATES:,}. Shorten them")
    weights = weight_counts(run)
    if (total := sum(weights.values())) > MAX_WEIGHTS:
        found = f"takes the network to {total:,} weights, past the limit of {MAX_WEIGHTS:,}"
        yield Mistake(max(weights, key=weights.__getitem__), f"{found}. Make it narrower")
        return
    values = _values(run)
    if values[key := max(values, key=values.__getitem__)] > MAX_VALUES:
        found = f"needs {values[key]:,} numbers in memory at once, past the limit of {MAX_VALUES:,}"
        yield Mistake(key, f"{found}. Lower it, or the sizes that it multiplies")


def _candidates(run: RunConfig) -> int:
    return math.prod(map(len, run.online.searched().values()))


def weight_counts(run: RunConfig) -> dict[Key, int]:
    model, gate = run.model, run.gate_layers
    weights: dict[Key, int] = {
        ("model", name, position): layer.weights
        for name, layers in (("encoder", run.encoder_layers), ("gate", gate))
        for position, layer in enumerate(layers)
    }
    widths = [run.features, *model.head_widths]
    weights["model", "gate"] = gate[-1].output.size * widths[0] if gate else 0
    weights["model", "head_widths"] = sum(map(math.prod, pairwise(widths)))
    for table, outputs in (("model", model.outputs), ("evaluation", run.evaluation.outputs)):
        weights[table, "outputs"] = widths[-1] * outputs if isinstance(outputs, int) else 0
    return weights


def _values(run: RunConfig) -> dict[Key, int]:
    """The size of the largest array that each budget leads to, at the least."""
    values: dict[Key, int] = {
        ("model", "encoder", position): layer.output.size
        for position, layer in enumerate(run.encoder_layers)
    }
    if max(values.values()) > MAX_VALUES:
        return values
    protocol, features = run.evaluation, run.features
    for name in ("train_samples", "test_samples"):
        if (samples := getattr(protocol, name)) != "all":
            values["evaluation", name] = protocol.learned[-1] * samples * features
    values["evaluation", "representation_samples"] = protocol.representation_samples * features
    tunings = len(protocol.learned) * _candidates(run)
    values["evaluation", "tuning_streams"] = tunings * protocol.tuning_streams
    return values
