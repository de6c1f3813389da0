"""`evaluation.scenario`: how classes become a stream of tasks. A new file here adds a scenario."""

from typing import Annotated

from oml_runner.core.registry import Registry
from oml_runner.scenarios.base import Scenario

SCENARIOS = Registry(Scenario, "a subclass of oml_runner.Scenario")
AnyScenario = Annotated[Scenario, SCENARIOS]
