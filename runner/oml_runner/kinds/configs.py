"""The resolved settings of one pretraining and of one evaluation."""

from typing import Any

from pydantic import model_validator

from oml_runner.kinds.evaluation import SINE_DEFAULTS, Evaluation
from oml_runner.kinds.model import Model
from oml_runner.kinds.section import Section
from oml_runner.spec.datasets import Dataset
from oml_runner.spec.online import Online
from oml_runner.spec.pretraining import Method


class PretrainingConfig(Section):
    """Everything that decides a representation."""

    dataset: Dataset
    model: Model
    pretrain: Method
    seed: int = 0
    smoke: bool = False


class RunConfig(PretrainingConfig):
    """Everything that decides an evaluation of that representation."""

    online: Online
    evaluation: Evaluation

    @property
    def pretraining(self) -> PretrainingConfig:
        return PretrainingConfig.model_construct(
            **{name: getattr(self, name) for name in PretrainingConfig.model_fields}
        )

    @model_validator(mode="before")
    @classmethod
    def _resolve_protocol(cls, tables: Any) -> Any:
        """Fill in the protocol's defaults that depend on the other tables."""
        given = tables.get("evaluation", {}) if isinstance(tables, dict) else None
        if not isinstance(given, dict):
            return tables
        defaults = dict(SINE_DEFAULTS) if _entry(tables, "dataset", "kind") == "sine" else {}
        if _entry(tables, "pretrain", "kind") == "scratch":
            defaults["frozen_layers"] = 0
        protocol = defaults | given
        encoder = _entry(tables, "model", "encoder")
        whole = protocol.get("frozen_layers", "encoder") == "encoder"
        if isinstance(encoder, list) and (
            whole or _entry(tables, "online", "kind") == "prototypes"
        ):
            protocol["frozen_layers"] = len(encoder)
        return tables | {"evaluation": protocol}


def _entry(tables: dict[str, Any], table: str, key: str) -> object:
    found = tables.get(table)
    return found.get(key) if isinstance(found, dict) else getattr(found, key, None)
