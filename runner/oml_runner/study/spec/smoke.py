"""Choose the grid points that `--smoke` tries, and cut them further if the network is large."""

import math
from dataclasses import replace
from typing import TypeVar

from more_itertools import map_reduce

from oml_runner.core.settings import Settings
from oml_runner.methods.episodic import EpisodicMethod
from oml_runner.methods.trained import TrainedMethod
from oml_runner.scenarios.incremental import Incremental
from oml_runner.scenarios.protocol import Evaluation
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec.pairs import GridPoint

Table = TypeVar("Table", bound=Settings)

LARGE_PRODUCTS = 10**8
"""From so many multiplications for one sample on, a CPU takes seconds for a few dozen samples."""
_USES_OF_A_WEIGHT = 10
"""A guess for a layer that can't count its multiplications."""


def smoke_points(pairs: list[list[GridPoint]]) -> list[list[GridPoint]]:
    """Return some points of each pair of arms, with their budgets cut."""
    sources = {point.config.pretrain.start_from for points in pairs for point in points}
    kept = [points if points[0].pretrain in sources else _ends(points) for points in pairs]
    # All arms are cut alike, because only those with the same test are compared.
    large = any(_is_large(point.config) for points in kept for point in points)
    return [[replace(p, config=cut_down(p.config, large=large)) for p in ps] for ps in kept]


def _ends(points: list[GridPoint]) -> list[GridPoint]:
    """Return the first and the last point under each scenario."""
    by_scenario = map_reduce(points, lambda point: point.config.evaluation.scenario.kind).values()
    return [point for own in by_scenario for point in own[:: max(1, len(own) - 1)]]


def _is_large(run: RunConfig) -> bool:
    layers = run.encoder_layers + run.gate_layers
    return sum(s.products or _USES_OF_A_WEIGHT * s.weights for s in layers) >= LARGE_PRODUCTS


def cut_down(run: RunConfig, *, large: bool) -> RunConfig:
    """Cut the run's budgets. With a `large` network, each one is about the least that works."""
    brief = run.for_smoke_test()
    if not large:
        return brief
    protocol = _few_streamed(brief.evaluation, counts=len(run.evaluation.learned))
    layers = len(run.model.encoder)
    if protocol.frozen_layers not in ("encoder", layers) and len(brief.online.candidates()) > 1:
        protocol = _at_most(protocol, streams=1)  # Its tuning has copies side by side already.
    cuts = {"online": _at_most(brief.online, replayed=1), "evaluation": protocol}
    if isinstance(brief.pretrain, TrainedMethod):
        cuts["pretrain"] = _few_trained(brief.pretrain)
    least = brief.model_copy(update=cuts)
    # A kind may need more than is left, and then says so.
    return brief if any(least.check()) else least


def _few_trained(method: TrainedMethod) -> TrainedMethod:
    if method.validation.every:
        validation = _at_most(method.validation, train_samples=2, test_samples=2)
        method = method._changed({"validation": validation._changed({"draw_samples": False})})
    method = _at_most(method, batch_size=4, inner_batch_size=2)
    if not isinstance(method, EpisodicMethod):
        return method
    tasks = 3 if method.neighbours == 1 else 4
    method = _at_most(method, tasks=tasks, shots=2, queries=1, remember=2)
    return method._changed({"neighbours": math.gcd(method.neighbours, method.tasks)})


def _few_streamed(protocol: Evaluation, counts: int) -> Evaluation:
    # Features are made in blocks, so a few drawn samples would cost a whole class.
    protocol = _at_most(protocol, representation_samples=4)._changed({"draw_samples": False})
    scenario = protocol.scenario
    if scenario.definition or (isinstance(scenario, Incremental) and scenario.blur):
        return protocol  # It may need its tasks as large as they are.
    few = _at_most(protocol, batch_size=2, classes_per_task=2)
    few = _at_most(few, train_samples=2 * few.batch_size, test_samples=2)
    if protocol.scenario.counts_tasks:
        return few
    tasks = [protocol.tasks_at(count) for count in protocol.learned[-counts:]]
    return few._changed({"learned": [number * few.classes_per_task for number in tasks]})


def _at_most(table: Table, **limits: int) -> Table:
    """Lower those of the keys that the table has. A limit also replaces `"all"`."""
    values = {key: getattr(table, key) for key in limits.keys() & type(table).model_fields.keys()}
    above = (k for k, v in values.items() if v == "all" or (type(v) is int and v > limits[k]))
    return table._changed({key: limits[key] for key in above})
