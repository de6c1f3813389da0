"""Cut a run's budgets for `--smoke`. The network, the data and the code path stay."""

import math
from typing import Any, TypeVar

from oml_runner.kinds.configs import RunConfig
from oml_runner.kinds.section import Section
from oml_runner.spec.pretraining import Episodic, Trained

S = TypeVar("S", bound=Section)

LIMITS = {
    "pretrain": {"steps": 2, "warmup_steps": 1, "batch_size": 16, "tasks": 10, "remember": 8},
    "pretrain.validation": {"every": 2, "learned": 2, "streams": 1},
    "online": {"passes": 2, "replayed": 2, "batches": 2},
    "evaluation": {
        "streams": 2,
        "tuning_streams": 1,
        "test_samples": 5,
        "representation_samples": 16,
    },
}
_STEPS_PER_CLASS = 3
_CANDIDATES = 2


def rehearsal(config: RunConfig) -> RunConfig:
    method = _capped(config.pretrain, LIMITS["pretrain"])
    if isinstance(method, Trained):
        validation = _capped(method.validation, LIMITS["pretrain.validation"])
        method = method.model_copy(update={"validation": validation})
    if isinstance(method, Episodic):
        method = method.model_copy(update={"neighbours": math.gcd(method.neighbours, method.tasks)})
    protocol = config.evaluation
    per_task = protocol.classes_per_task
    learned = sorted({min(tasks * per_task, protocol.learned[-1]) for tasks in (1, 2)})
    limits = LIMITS["evaluation"] | {"train_samples": _STEPS_PER_CLASS * protocol.batch_size}
    protocol = _capped(protocol, limits).model_copy(update={"learned": learned})
    online = _capped(config.online, LIMITS["online"])
    return config.model_copy(
        update={"pretrain": method, "online": online, "evaluation": protocol, "smoke": True}
    )


def _capped(section: S, limits: dict[str, int]) -> S:
    update: dict[str, Any] = {}
    for name, value in section:
        if name in limits:
            update[name] = min(value, limits[name])
        elif name == "lr_candidates":
            # The smallest rates are the least likely to diverge on an untrained network.
            update[name] = sorted(value)[:_CANDIDATES]
        elif name.endswith("_candidates"):
            update[name] = value[:1]
    return section.model_copy(update=update)
