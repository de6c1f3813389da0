"""Evaluate stored weights, and gather all that the run's result holds."""

import json
import platform
from datetime import UTC, datetime
from functools import partial
from typing import Any

import torch

from oml_runner.core.kind import own_kinds
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.starting_network import starting_network
from oml_runner.io.atomic import compact_json
from oml_runner.nn import devices
from oml_runner.nn.states import load_tensors
from oml_runner.nn.unsaved_state import restore_network
from oml_runner.run.worker.driver import Driver
from oml_runner.run.worker.own_evaluation import OwnEvaluation
from oml_runner.run.worker.problems import cached_problem
from oml_runner.run.worker.run_scope import RunScope
from oml_runner.study.configs import RunConfig
from oml_runner.study.storage import provenance
from oml_runner.study.storage.results import Result


def evaluate(
    scope: RunScope, weights: dict[str, Any], shared: dict[object, Representation]
) -> Result:
    """Return the result. `shared` hands a network and its features to the next evaluation."""
    run = scope.run
    data = repr(run.config["evaluation"].get("dataset")), run.fingerprint
    with scope.entered(RunConfig) as config:
        reusable = None if scope.changed_settings() else shared.get(data)
        shared.clear()
        representation = reusable or _representation(config, scope, weights)
        evaluation = (
            OwnEvaluation(representation, config)
            if any(own_kinds(config))
            else OnlineEvaluation(representation, config.online, config.evaluation, config.seed)
        )
        (driver := Driver(evaluation, scope.store.evaluation_checkpoint(run.id), scope)).run()
        statistics = representation.statistics(config.evaluation.representation_samples)
        attributes = _attributes(config, driver, representation, weights)
        # Own code in the network, or own settings of torch, could leave a trace for the next.
        if not (_has_own_network(config) or scope.changed_settings()):
            shared[data] = representation
    return Result(evaluation.arrays() | statistics, attributes)


def _representation(config: RunConfig, scope: RunScope, weights: dict[str, Any]) -> Representation:
    problem = cached_problem(scope, config, config.dataset, scope.pretraining.decoded)
    redraw = partial(starting_network, config.model, config.pretrain, problem)
    load_tensors(network := redraw(config.seed), weights["network"])
    if _has_own_network(config):
        restore_network(network, weights["unsaved"])
    if other := config.evaluation.dataset:
        problem = cached_problem(scope, config, other, scope.run.decoded)
    return Representation(network, problem, redraw)


def _has_own_network(config: RunConfig) -> bool:
    return any(own_kinds([config.model, config.pretrain]))


def _attributes(
    config: RunConfig, driver: Driver, representation: Representation, weights: dict[str, Any]
) -> dict[str, str | int | float]:
    scope, encoder = driver.scope, representation.network.encoder
    tuned_on = config.evaluation.tune_on if config.evaluation.tuning_streams else "nothing"
    start_seconds, start_samples = weights["start_cost"]
    # A frozen backbone is no part of the network.
    layers = zip(config.model.encoder, config.encoder_layers, strict=True)
    fixed = sum(summary.weights for layer, summary in layers if layer.is_fixed)
    return {
        "id": scope.run.id,
        "pretraining_id": scope.pretraining.id,
        "config": compact_json(scope.run.config),
        "metric": representation.problem.criterion.metric,
        "tuned_on": tuned_on,
        "used_test_images": int(tuned_on == "test_images"),
        "shuffled_passes": config.online.shuffled_passes,
        "data_fingerprint": scope.run.fingerprint or scope.pretraining.fingerprint,
        "images_seen": weights["samples_seen"],
        "pretraining_seconds": weights["seconds"],
        "start_samples": start_samples,
        "start_seconds": start_seconds,
        "encoder_parameters": fixed + sum(weight.numel() for weight in encoder.parameters()),
        "wall_seconds": driver.seconds,
        "device": devices.name(scope.device),
        "threads": torch.get_num_threads(),
        "platform": platform.platform(),
        "versions": json.dumps(provenance.versions()),
        "commit": scope.options.commit,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
