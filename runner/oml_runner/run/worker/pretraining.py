"""Pretrain a network, and gather all that its file of weights holds."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from oml_runner.core.kind import own_kinds
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.training import Training
from oml_runner.io.atomic import compact_json
from oml_runner.io.checksums import write_checked_json
from oml_runner.methods.trained import TrainedMethod
from oml_runner.nn.network import Encoder
from oml_runner.nn.states import load_tensors, on_device
from oml_runner.nn.unsaved_state import restore_unsaved
from oml_runner.run.worker.driver import Driver
from oml_runner.run.worker.encoders import encoder_part
from oml_runner.run.worker.events import EventFile
from oml_runner.run.worker.problems import cached_problem
from oml_runner.run.worker.run_scope import RunScope
from oml_runner.run.worker.starting_weights import load_starting_weights
from oml_runner.study.configs import PretrainingConfig
from oml_runner.study.planning.seen import seen_by_file
from oml_runner.study.storage.sources import Sources, source_ids, verified_copy


def pretrain(scope: RunScope, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """Return the weights. `earlier` are those of the pretraining that this one starts from."""
    run, seconds, training = scope.pretraining, 0.0, None
    own_layers = [Sources(scope.store).read(i) for i in source_ids(run.config["model"])]
    with scope.entered(PretrainingConfig) as config:
        method = config.pretrain
        problem = cached_problem(scope, config, config.dataset, run.decoded)
        network = starting_network(config.model, method, problem, config.seed)
        start_cost, unsaved, seen = _start(network.encoder, config, scope, earlier)
        if isinstance(method, TrainedMethod):
            training = Training(network, problem, method, config.seed)
            seconds = _train(training, scope)
            unsaved += filter(None, [training.unsaved_state()])
        if problem.samples and method.needs_data:
            validated = bool(list(method.stream_demands()))
            seen = seen + problem.samples.seen_in_pretraining(validated=validated)
        return {
            "network": on_device(network.state_dict(), torch.device("cpu")),
            "inputs": tuple(problem.input_spec),
            "unsaved": unsaved,
            "seconds": seconds,
            "samples_seen": training.samples_seen if training else 0,
            "start_cost": start_cost,
            "history": json.dumps(training and training.history),
            "seen": list(dict.fromkeys(seen)),  # No later run may test on these.
            "input_digests": sorted(run.inputs.values()),
            "config": compact_json(run.config),
            "sources": {source.id: source.model_dump_json() for source in own_layers},
        }


def _start(
    encoder: Encoder, config: PretrainingConfig, scope: RunScope, earlier: dict[str, Any] | None
) -> tuple[tuple[float, int], list[dict[str, Any]], list[str]]:
    """Load any starting weights. Return their cost, their unsaved state and what they saw."""
    if digest := scope.pretraining.start_file:
        path = verified_copy(scope.store.starting_weights(digest), digest)
        load_starting_weights(encoder, path, config.pretrain.start_from)
        return (0.0, 0), [], seen_by_file(path, None)
    if earlier is None:
        return (0.0, 0), [], []
    load_tensors(encoder, encoder_part(earlier["network"]))
    states = earlier["unsaved"] if any(own_kinds(config.model)) else []
    unsaved = [{"encoder": state["encoder"]} for state in states if "encoder" in state]
    restore_unsaved(encoder, "encoder", unsaved)
    seconds, samples = earlier["start_cost"]
    cost = seconds + earlier["seconds"], samples + earlier["samples_seen"]
    return cost, unsaved, earlier["seen"]


def _train(training: Training, scope: RunScope) -> float:
    """Train to the end, keeping the curves up to date, and return the seconds that it took."""
    store, run = scope.store, scope.run

    def write_history() -> None:
        if training.completed:  # Or else a failure to resume would erase the history.
            write_checked_json(store.history(run.id), training.history, durable=False)

    driver = Driver(training, store.pretraining_checkpoint(run.id), scope, write_history)
    if scope.options.events:
        driver.on_step = partial(EventFile(scope.options.events, run).after_step, training)
    try:
        driver.run()
    except BaseException:
        with suppress(OSError):
            write_history()
        raise
    write_history()
    return driver.seconds
