"""Refuse runs that can't fit in memory. Each figure is a lower bound, from the settings alone."""

import math
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from oml_runner.core.console.messages import size
from oml_runner.core.mistakes import Key, Mistake
from oml_runner.learners.base import MAX_CANDIDATES
from oml_runner.learners.statistics import StatisticsLearner
from oml_runner.methods.oml import Oml
from oml_runner.methods.trained import TrainedMethod
from oml_runner.study.configs import RunConfig

MAX_WEIGHTS = 2 * 10**9
MAX_BYTES = 10**12
LARGEST_GPU_BYTES = 288e9

_FLOAT, _DOUBLE = 4, 8
_WITH_GRADIENT_AND_MOMENTS = 4
_BYTES_PER_EPOCH = 64
"""An epoch's entry in a stream's schedule."""
_BYTES_PER_DRAWN_SAMPLE = 32
"""A sample's key and target, as they are drawn and as they are stacked."""

Needs = dict[Key, int]
"""Amounts, under the key of the spec that would most lower each."""


class Capacity(NamedTuple):
    host_bytes: float
    gpu_bytes: float | None
    """None if the work is on the CPU."""
    owner: str
    """Its name in a message, such as `this machine`."""


def size_mistakes(run: RunConfig) -> Iterator[Mistake]:
    """Yield a size that is too large for any machine. The layers must fit together."""
    weights = _weights(run)
    if (candidates := _candidates(run)) > MAX_CANDIDATES:
        found = f"its lists of candidates make {candidates:,} combinations"
        yield Mistake(("online",), f"{found}, past the limit of {MAX_CANDIDATES:,}. Shorten them")
    elif (total := sum(weights.values())) > MAX_WEIGHTS:
        found = f"takes the network to {total:,} weights, past the limit of {MAX_WEIGHTS:,}"
        yield Mistake(_largest(weights), f"{found}. Make it narrower")
    else:
        yield from memory_mistakes(run, Capacity(MAX_BYTES, None, "the largest run allowed"))


def memory_mistakes(run: RunConfig, capacity: Capacity) -> Iterator[Mistake]:
    """Yield the key that most makes the run outgrow this capacity, if it does."""
    host = capacity.host_bytes, "memory"
    device = (capacity.gpu_bytes, "GPU memory") if capacity.gpu_bytes else host
    stages = (_pretraining(run), device), (_online_learning(run), device), (_streams(run), host)
    for needs, (limit, what) in stages:
        if (total := sum(needs.values())) > limit:
            found = f"at least {size(total)} of {what}, and {capacity.owner} has {size(limit)}"
            fix = "Lower it, or the sizes that it multiplies"
            yield Mistake(_largest(needs), f"needs {found}. {fix}")
            return


def _weights(run: RunConfig) -> Needs:
    model, gate = run.model, run.gate_layers
    weights: Needs = {}
    for name, layers in (("encoder", run.encoder_layers), ("gate", gate)):
        weights |= {("model", name, n): layer.weights for n, layer in enumerate(layers)}
    widths = [run.features, *model.head_widths]
    weights["model", "gate"] = gate[-1].output.size * widths[0] if gate else 0
    weights["model", "head_widths"] = sum(map(math.prod, pairwise(widths)))
    for table, outputs in (("model", model.outputs), ("evaluation", run.evaluation.outputs)):
        weights[table, "outputs"] = widths[-1] * outputs if isinstance(outputs, int) else 0
    if run.pretrain.output_per_function:
        for key, functions in _counts(run, "dataset", "train_functions").items():
            weights[key] = widths[-1] * functions * (run.dataset.target_size or 1)
    return weights


def _pretraining(run: RunConfig) -> Needs:
    if not isinstance(method := run.pretrain, TrainedMethod):
        return {}
    needs = {key: _FLOAT * _WITH_GRADIENT_AND_MOMENTS * n for key, n in _weights(run).items()}
    outputs = [layer.output.size for layer in run.encoder_layers + run.gate_layers]
    each = _FLOAT * sum([run.dataset.input_spec.size, *outputs, *run.model.head_widths])
    sizes = "batch_size", "tasks", "shots", "queries", "remember", "episodes_per_step"
    samples = _counts(run, "pretrain", *sizes)
    needs[_largest(samples or {("pretrain",): 1})] = method.samples_per_step * each
    if method.kind == "maml_rep":
        repeated = _counts(run, "pretrain", "inner_steps", "tasks", "shots", "episodes_per_step")
        needs["pretrain", "inner_steps"] = _FLOAT * run.features * math.prod(repeated.values())
    if isinstance(method, Oml) and method.learned_inner_lr == "per_weight":
        # Its loop keeps a gradient of the head for every inner step.
        head = sum(map(math.prod, pairwise([run.features, *run.model.head_widths, 1])))
        steps = method.episodes_per_step * method.tasks * method.shots // method.inner_batch_size
        needs["pretrain", "learned_inner_lr"] = _FLOAT * head * steps
    return needs


def _online_learning(run: RunConfig) -> Needs:
    needs = {key: _FLOAT * count for key, count in _weights(run).items()}
    for position, layer in enumerate(run.encoder_layers):
        needs["model", "encoder", position] += _FLOAT * layer.output.size
    if run.dataset.stated_pool:  # Any other data set may have fewer samples than are asked for.
        each = _FLOAT * (run.dataset.input_spec.size + run.features)
        needs["evaluation", "representation_samples"] = each * run.evaluation.representation_samples
    if replayed := _counts(run, "online", "replayed", "batches"):
        needs[_largest(replayed)] = _FLOAT * run.features * math.prod(replayed.values())
    if isinstance(run.online, StatisticsLearner):
        key = _largest({("online", "kind"): 0} | _counts(run, "online", "random_features"))
        needs[key] = _DOUBLE * sum(map(math.prod, run.online.shapes(run.features, 1)))
    return needs


def _streams(run: RunConfig) -> Needs:
    """Return what the host keeps: a drawn stream, its schedule, and every stream's scores."""
    protocol, data = run.evaluation, run.evaluation.dataset or run.dataset
    tasks, counts = protocol.tasks_at(protocol.learned[-1]), len(protocol.learned)
    tunings = protocol.tuning_streams * _candidates(run)
    passes = _counts(run, "evaluation", "epochs") | _counts(run, "online", "passes")
    needs: Needs = {
        ("evaluation", "streams"): _DOUBLE * protocol.streams * (3 * counts + tasks),
        ("evaluation", "tuning_streams"): _DOUBLE * tunings * counts,
        _largest(passes): _BYTES_PER_EPOCH * tasks * math.prod(passes.values()),
    }
    # Generated samples have no key but their inputs.
    each = _BYTES_PER_DRAWN_SAMPLE + (2 * _FLOAT * data.input_spec.size if data.stated_pool else 0)
    for demand in (*protocol.stream_demands(), *run.pretrain.stream_demands()):
        table = demand.table.split(".")
        needs[*table, "batch_size"] = _DOUBLE * attrgetter(f"{demand.table}.batch_size")(run)
        for name in ("train_samples", "test_samples"):
            if (samples := getattr(demand, name)) != "all":
                needs[*table, name] = each * demand.classes * samples
    return needs


def _counts(run: RunConfig, table: str, *names: str) -> Needs:
    """Return the values of these keys, unless a user's kind may mean other things by them."""
    settings = getattr(run, table)
    values = {} if getattr(settings, "definition", None) else dict(settings)
    return {(table, name): values[name] for name in names if name in values}


def _candidates(run: RunConfig) -> int:
    return math.prod(map(len, run.online.searched().values()))


def _largest(needs: Needs) -> Key:
    return max(needs, key=needs.__getitem__)
