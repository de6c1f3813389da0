"""A rough forecast of a study's time on a CPU, from its multiplications. Good to a factor of 3."""

import math
from collections.abc import Sequence
from itertools import pairwise

from oml_runner.console.messages import duration
from oml_runner.kinds.configs import PretrainingConfig, RunConfig
from oml_runner.kinds.model import Conv, Linear, Shape, shapes
from oml_runner.planning.plan import Plan
from oml_runner.spec import online, pretraining
from oml_runner.spec.datasets import Sine

_PRODUCTS_PER_CORE_SECOND = 4e10
_FORWARD_AND_BACK = 3
# Updating a weight for one sample is bound by memory, and costs about as much as these products.
_PRODUCTS_PER_UPDATE = 20
_LONG_SECONDS = 12 * 3600


def slow_study_warning(plan: Plan, cores: int) -> str | None:
    """What to tell a user who is about to run the missing part of this plan on a CPU."""
    products = [
        sum(
            evaluation_products(run.config)
            if isinstance(run.config, RunConfig)
            else pretraining_products(run.config)
            for run in task.runs
            if run.id not in plan.done
        )
        for task in plan.tasks
    ]
    seconds = sum(products) / (_PRODUCTS_PER_CORE_SECOND * cores)
    if seconds < _LONG_SECONDS:
        return None
    return (
        f"{plan.study.name} would take roughly {duration(seconds)} on this machine's CPU. "
        "Rehearse it in minutes with --smoke, send it to GPUs with --cluster, "
        "or run a laptop spec: quickstart, sine_laptop or omniglot_laptop."
    )


def pretraining_products(config: PretrainingConfig) -> float:
    method = config.pretrain
    if isinstance(method, pretraining.Scratch):
        return 0
    if isinstance(method, pretraining.Supervised):
        samples = method.batch_size
    else:
        samples = method.tasks * (method.shots + method.queries) + method.remember
    outputs = config.model.outputs if isinstance(config.model.outputs, int) else 1
    shape, model = config.dataset.input_shape, config.model
    each = _forward(model.encoder, shape) + _forward(model.gate, shape) + _head(config, outputs)
    return method.steps * samples * _FORWARD_AND_BACK * each


def evaluation_products(config: RunConfig) -> float:
    protocol, learner, encoder = config.evaluation, config.online, config.model.encoder
    frozen = len(encoder) if protocol.frozen_layers == "encoder" else protocol.frozen_layers
    cut = shapes(encoder, config.dataset.input_shape)[frozen]
    outputs = protocol.learned[-1] if protocol.outputs == "classes" else protocol.outputs
    head = _head(config, 1 if isinstance(config.dataset, Sine) else outputs)
    dense = frozen < len(encoder) or isinstance(learner, online.Adam | online.Ewc | online.Mer)
    each = _FORWARD_AND_BACK * (_forward(encoder[frozen:], cut) + head)
    each += dense * _PRODUCTS_PER_UPDATE * head // protocol.batch_size
    learned = sum(protocol.learned) if protocol.streams_per_count else protocol.learned[-1]
    streams = protocol.streams + protocol.tuning_streams * len(learner.candidates())
    visits = learner.passes if isinstance(learner, online.Oracle) else 1
    visits += learner.replayed if isinstance(learner, online.Replay | online.Mer) else 0
    visits *= learner.batches if isinstance(learner, online.Mer) else 1
    return streams * learned * protocol.train_samples * visits * each


def _forward(layers: Sequence[Conv | Linear], input_shape: Shape) -> int:
    total = 0
    for layer, (before, after) in zip(layers, pairwise(shapes(layers, input_shape)), strict=True):
        if isinstance(layer, Conv):
            total += math.prod(after) * layer.pool**2 * before[0] * layer.kernel**2
        else:
            total += math.prod(before) * layer.width
    return total


def _head(config: PretrainingConfig, outputs: int) -> int:
    model = config.model
    widths = [model.features(config.dataset.input_shape), *model.head_widths, outputs]
    return sum(map(math.prod, pairwise(widths)))
