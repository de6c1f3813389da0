"""Say before a study starts that it can't fit in memory, or would be very slow on a CPU."""

import math
from collections.abc import Sequence
from itertools import pairwise

from oml_runner.core.own.frames import blaming_own_code
from oml_runner.layers.base import LayerSummary
from oml_runner.methods.trained import TrainedMethod
from oml_runner.study.configs import RunConfig
from oml_runner.study.limits import Capacity, memory_mistakes
from oml_runner.study.planning.plan import Plan

_PRODUCTS_PER_CORE_SECOND = 4e10
_LONG_SECONDS = 12 * 3600
_FORWARD_AND_BACK = 3
_USUAL_CLASS_SIZE = 100
"""It stands for `train_samples = "all"`."""


@blaming_own_code()
def check_memory(plan: Plan, capacity: Capacity) -> None:
    """Raise if an unfinished run can't fit in memory."""
    unfinished = plan.unfinished()
    plan.study.refuse(
        (point, mistake)
        for point, runs in plan.runs_by_point()
        if any(run["id"] in unfinished for run in runs)
        for mistake in memory_mistakes(point.config, capacity)
    )


@blaming_own_code()
def is_slow_on_cpu(plan: Plan, cores: int) -> bool:
    """Guess from its multiplications whether the missing work would take half a day or more."""
    products: dict[str, int] = {}
    for point, runs in plan.runs_by_point():
        pretraining, evaluation = _products(point.config)
        for run in runs:
            products |= {run["pretraining_id"]: pretraining, run["id"]: evaluation}
    missing = sum(products.get(run_id, 0) for run_id in plan.unfinished())
    return missing > _LONG_SECONDS * _PRODUCTS_PER_CORE_SECOND * cores


def _products(run: RunConfig) -> tuple[int, int]:
    """Return the multiplications of the pretraining and of the evaluation, roughly."""
    method, protocol, layers = run.pretrain, run.evaluation, run.encoder_layers
    head = sum(map(math.prod, pairwise([run.features, *run.model.head_widths])))

    def per_sample(learning: Sequence[LayerSummary]) -> int:
        return _FORWARD_AND_BACK * (head + sum(layer.products or 0 for layer in learning))

    trained = method.steps * method.samples_per_step if isinstance(method, TrainedMethod) else 0
    per_class = _USUAL_CLASS_SIZE if protocol.train_samples == "all" else protocol.train_samples
    classes = protocol.tasks_at(protocol.learned[-1]) * protocol.classes_per_task
    streams = protocol.streams + protocol.tuning_streams * len(run.online.candidates())
    streamed = streams * classes * per_class * protocol.epochs
    online = layers[int(protocol.frozen_layers) :]
    return trained * per_sample(layers), streamed * per_sample(online)
