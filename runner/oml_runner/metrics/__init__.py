"""`evaluation.metrics`: what else is measured on the test samples. A new file here adds one."""

from typing import Annotated

from pydantic import BeforeValidator

from oml_runner.core.registry import Registry
from oml_runner.metrics.base import Metric
from oml_runner.metrics.user_function import FunctionMetric


def _as_table(given: object) -> object:
    return {"kind": given} if isinstance(given, str) else given


METRICS = Registry(Metric, "a function of (outputs, targets)", FunctionMetric)
AnyMetric = Annotated[Metric, METRICS, BeforeValidator(_as_table)]
