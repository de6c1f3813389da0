"""`evaluation.metrics`: what else is measured on the test samples. A new file here adds one."""

from typing import Annotated, Any

from oml_runner.core.registry import Registry
from oml_runner.metrics.base import Metric
from oml_runner.metrics.user_function import FunctionMetric

METRICS = Registry(Metric, "a function of (outputs, targets)", FunctionMetric)
AnyMetric = Annotated[Metric, METRICS]

_LISTS = (("evaluation", "metrics"), ("evaluation", "metrics", "grid"))


def with_metrics_as_tables(value: Any, key: tuple[str, ...] = ()) -> Any:
    """Write out each metric that tables give as its kind alone, so that all kinds look alike."""
    if isinstance(value, dict):
        return {name: with_metrics_as_tables(child, (*key, name)) for name, child in value.items()}
    if isinstance(value, list) and any(key[-len(end) :] == end for end in _LISTS):
        return [
            {"kind": e} if isinstance(e, str) else with_metrics_as_tables(e, key) for e in value
        ]
    return value
