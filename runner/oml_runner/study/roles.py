"""Whether a setting is a hyperparameter, which tuning chooses, or a condition, which is reported.

The keys of `dataset` and `evaluation` are conditions unless their field is marked `Tunable`. All
others are hyperparameters. These functions read a run's settings as JSON.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any, Literal

from oml_runner.core.own.reference import SOURCE_KEY
from oml_runner.core.settings import SetsTheTest, Settings, Tunable
from oml_runner.datasets import DATASETS
from oml_runner.scenarios.protocol import Evaluation

Role = Literal["hyperparameter", "condition"]

SCENARIO = "evaluation.scenario"


def sets_scenario(key: str) -> bool:
    """Return whether the key is the scenario or one of its own. No spec can make those tunable."""
    return f"{key}.".startswith(f"{SCENARIO}.")


def role_of(axis: str, config: Mapping[str, Any]) -> Role:
    """Return the default role of an axis, such as `inner_lr` or `dataset.jitter.shift`."""
    table, *keys = re.split(r"[.\[]", axis)
    if table not in ("dataset", "evaluation"):
        return "hyperparameter"
    if keys[0] == "dataset":
        return "condition"
    model = Evaluation if table == "evaluation" else DATASETS.built_in.get(config[table]["kind"])
    return "hyperparameter" if model and keys[0] in _marked(model, Tunable) else "condition"


def settings_of_the_test(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return what must be equal in two runs whose scores are compared, by dotted key."""
    protocol = config["evaluation"]
    table = "evaluation.dataset" if protocol.get("dataset") else "dataset"
    data = protocol.get("dataset") or config["dataset"]
    model = DATASETS.built_in.get(data["kind"])
    # Nothing is known of the settings of a user's own data set, so all of them count.
    keys = _marked(model, SetsTheTest) if model else [key for key in data if key != SOURCE_KEY]
    of_data = {f"{table}.{key}": data.get(key) for key in ("kind", *keys)}
    keys = _marked(Evaluation, SetsTheTest)
    return of_data | {f"evaluation.{key}": protocol[key] for key in keys}


@functools.cache
def _marked(model: type[Settings], mark: type) -> list[str]:
    return [name for name, field in model.model_fields.items() if mark in field.metadata]
