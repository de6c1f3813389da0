"""Make sure that a work unit's representation exists, then its evaluations."""

import functools
import json
import platform
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from oml_runner.core.errors import DamagedFileError, NewerFormatError, OmlError
from oml_runner.core.kind import own_kinds
from oml_runner.datasets.problem import Problem
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.training import Training
from oml_runner.io.atomic import compact_json, discard_partials, write_json
from oml_runner.io.checksums import write_checked_json
from oml_runner.methods import Method
from oml_runner.methods.trained import TrainedMethod
from oml_runner.nn import devices
from oml_runner.nn.network import Encoder
from oml_runner.nn.states import load_tensors, on_device
from oml_runner.nn.unsaved_state import restore_network, restore_unsaved
from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.attempts import attempt
from oml_runner.run.worker.driver import Driver, Work, log
from oml_runner.run.worker.encoders import encoder_part
from oml_runner.run.worker.events import EventFile
from oml_runner.run.worker.own_evaluation import OwnEvaluation
from oml_runner.run.worker.run_scope import RunScope, run_scope
from oml_runner.run.worker.starting_weights import load_starting_weights
from oml_runner.run.worker.stopping import Stopped, StopRequest
from oml_runner.study.configs import PretrainingConfig, RunConfig
from oml_runner.study.planning.seen import seen_by_file
from oml_runner.study.planning.starts import verified_copy
from oml_runner.study.planning.work import (
    STOPPED_STATUS,
    EvaluationRun,
    PretrainingRun,
    WorkerOptions,
    WorkUnit,
)
from oml_runner.study.storage import provenance
from oml_runner.study.storage.results import Result, has_result, write_result
from oml_runner.study.storage.sources import Sources
from oml_runner.study.storage.status import read_status, write_status
from oml_runner.study.storage.store import Store

_KEYS_OF_WEIGHTS = ("network", "seconds", "samples_seen")


class Worker:
    def __init__(self, unit: WorkUnit, settings: WorkerOptions, stop: StopRequest) -> None:
        self._unit = unit
        self._pretraining = unit.pretraining
        self._settings = settings
        self._stop = stop
        self._store = Store(settings.results)
        self._shared: dict[object, Representation] = {}
        """The last evaluation's network and features, by their data, if the next may use them."""

    def run(self) -> int:
        """Do the work and return the exit status. Each failure is recorded with its run."""
        try:
            if not self._attempt(self._pretraining, self._ensure_weights):
                return 1
            succeeded = [
                self._attempt(run, functools.partial(self._ensure_result, run))
                for run in self._unit.evaluations
            ]
        except Stopped:
            return STOPPED_STATUS
        return 0 if all(succeeded) else 1

    def _attempt(self, run: PretrainingRun | EvaluationRun, ensure: Callable[[], None]) -> bool:
        torch.set_num_threads(self._settings.threads)
        return attempt(self._store, self._stop, run, ensure)

    @functools.cached_property
    def _device(self) -> torch.device:
        options = self._settings
        return devices.prepare(
            options.device, memory_share=options.memory_share, graphs=options.graphs
        )

    @functools.cached_property
    def _weights(self) -> dict[str, Any]:
        return checkpoints.load(self._store.weights(self._pretraining.id), _KEYS_OF_WEIGHTS)

    def _representation(
        self, run: EvaluationRun, config: RunConfig, scope: RunScope
    ) -> Representation:
        """Build the network from its stored weights, unless the last evaluation's will do."""
        shared, self._shared = self._shared, {}
        if (key := _data_of(run)) in shared and not scope.changed_settings():
            return shared[key]
        shared.clear()
        build = functools.partial(scope.build_problem, config, device=self._device, stop=self._stop)
        problem = build(config.dataset, self._pretraining.decoded)
        redraw = functools.partial(starting_network, config.model, config.pretrain, problem)
        network = redraw(config.seed)
        load_tensors(network, self._weights["network"])
        if _has_own_network(config):
            restore_network(network, self._weights["unsaved"])
        other = config.evaluation.dataset
        return Representation(network, build(other, run.decoded) if other else problem, redraw)

    def _earlier_weights(self) -> dict[str, Any] | None:
        """Return the weights that this pretraining starts from, and train them if need be."""
        if not (earlier := self._pretraining.start_run):
            return None
        maker = Worker(WorkUnit(pretraining=earlier, evaluations=[]), self._settings, self._stop)
        if not maker._attempt(earlier, maker._ensure_weights):
            status = read_status(self._store, earlier.id)
            raise OmlError(
                f"it starts from {earlier.label}, which failed: {status and status.cause}"
            )
        return maker._weights

    def _start_encoder(
        self, encoder: Encoder, config: PretrainingConfig, earlier: dict[str, Any] | None
    ) -> tuple[tuple[float, int], list[dict[str, Any]]]:
        """Return the seconds and samples of earlier pretrainings, and their unsaved state."""
        if digest := self._pretraining.start_file:
            path = verified_copy(self._store.starting_weights(digest), digest)
            load_starting_weights(encoder, path, config.pretrain.start_from)
        if earlier is None:
            return (0.0, 0), []
        load_tensors(encoder, encoder_part(earlier["network"]))
        states = earlier["unsaved"] if any(own_kinds(config.model)) else []
        unsaved = [{"encoder": state["encoder"]} for state in states if "encoder" in state]
        restore_unsaved(encoder, "encoder", unsaved)
        seconds, samples = earlier["start_cost"]
        return (seconds + earlier["seconds"], samples + earlier["samples_seen"]), unsaved

    def _ensure_weights(self) -> None:
        run, store = self._pretraining, self._store
        try:
            with suppress(FileNotFoundError):
                _ = self._weights
                return
        except DamagedFileError as error:
            log.warning("%s Training it again.", error)
            store.weights(run.id).unlink()
        except NewerFormatError:
            return  # They are left alone, and each evaluation that needs them fails with this.
        write_json(store.pretraining_config(run.id), run.config)
        earlier = self._earlier_weights()
        log.info("pretraining %s on %s", run.label, devices.name(self._device))
        with run_scope(store, run) as scope:
            trained = self._train(scope, earlier)
        described = {
            "config": compact_json(run.config),
            "sources": Sources(store).named_in(run.config["model"]),
        }
        discard_partials(store.weights(run.id))
        checkpoints.save(store.weights(run.id), trained | described)
        store.pretraining_checkpoint(run.id).unlink(missing_ok=True)
        log.info("done in %.1f s", trained["seconds"])

    def _train(self, scope: RunScope, earlier: dict[str, Any] | None) -> dict[str, Any]:
        run, store = self._pretraining, self._store
        config = scope.parse(PretrainingConfig)
        problem = scope.build_problem(config, config.dataset, run.decoded, self._device, self._stop)
        network = starting_network(config.model, config.pretrain, problem, config.seed)
        start_cost, unsaved = self._start_encoder(network.encoder, config, earlier)
        seconds, samples_seen = 0.0, 0
        training = None
        if isinstance(config.pretrain, TrainedMethod):
            training = Training(network, problem, config.pretrain, config.seed)

            def write_history() -> None:
                if training.completed:  # Or else a failure to resume would erase the history.
                    write_checked_json(store.history(run.id), training.history, durable=False)

            driver = self._driver(run.id, training, scope, store.pretraining_checkpoint(run.id))
            driver.on_checkpoint = write_history
            if self._settings.events:
                events = EventFile(self._settings.events, run)
                driver.on_step = functools.partial(events.after_step, training)
            try:
                driver.run()
            except BaseException:
                with suppress(OSError):
                    write_history()
                raise
            write_history()
            seconds, samples_seen = driver.seconds, training.samples_seen
            unsaved += filter(None, [training.unsaved_state()])
        return {
            "network": on_device(network.state_dict(), torch.device("cpu")),
            "inputs": tuple(problem.input_spec),
            "unsaved": unsaved,
            "seconds": seconds,
            "samples_seen": samples_seen,
            "start_cost": start_cost,
            "history": json.dumps(training and training.history),
            "seen": self._seen(config.pretrain, problem, earlier),
            "input_digests": sorted(run.inputs.values()),
        }

    def _seen(self, method: Method, problem: Problem, earlier: dict[str, Any] | None) -> list[str]:
        """Return the digests of all that trained the encoder, which no later run may test on."""
        seen: list[str] = earlier["seen"] if earlier else []
        if digest := self._pretraining.start_file:
            seen = seen_by_file(self._store.starting_weights(digest), None)
        if problem.samples and method.needs_data:
            validated = bool(list(method.stream_demands()))
            seen = seen + problem.samples.seen_in_pretraining(validated=validated)
        return list(dict.fromkeys(seen))

    def _ensure_result(self, run: EvaluationRun) -> None:
        try:
            if has_result(self._store, run.id):
                return
        except DamagedFileError as error:
            log.warning("%s Evaluating it again.", error)
        except NewerFormatError:
            return
        result = self._evaluate(run)
        discard_partials(self._store.result(run.id))
        write_result(self._store, run.id, result)
        self._store.evaluation_checkpoint(run.id).unlink(missing_ok=True)
        EventFile(self._settings.events, run).write_scores(result.arrays)
        log.info("done in %.1f s", result.attributes["wall_seconds"])

    def _evaluate(self, run: EvaluationRun) -> Result:
        log.info("evaluating %s on %s", run.label, devices.name(self._device))
        with run_scope(self._store, self._pretraining, run) as scope:
            config = scope.parse(RunConfig)
            representation = self._representation(run, config, scope)
            evaluation = (
                OwnEvaluation(representation, config)
                if any(own_kinds(config))
                else OnlineEvaluation(representation, config.online, config.evaluation, config.seed)
            )
            checkpoint = self._store.evaluation_checkpoint(run.id)
            (driver := self._driver(run.id, evaluation, scope, checkpoint)).run()
            statistics = representation.statistics(config.evaluation.representation_samples)
            attributes = self._attributes(run, config, representation, driver.seconds)
            # Own code in the network, or own settings of torch, could leave a trace for the next.
            if not (_has_own_network(config) or scope.changed_settings()):
                self._shared = {_data_of(run): representation}
        return Result(evaluation.arrays() | statistics, attributes)

    def _driver(self, run_id: str, work: Work, scope: RunScope, checkpoint: Path) -> Driver:
        report = functools.partial(write_status, self._store, run_id)
        save_every, report_every = self._settings.checkpoint_seconds, self._settings.report_seconds
        return Driver(
            work, checkpoint, save_every, self._stop, report, report_every, check=scope.check_inputs
        )

    def _attributes(
        self, run: EvaluationRun, config: RunConfig, representation: Representation, seconds: float
    ) -> dict[str, str | int | float]:
        tuned_on = config.evaluation.tune_on if config.evaluation.tuning_streams else "nothing"
        start_seconds, start_samples = self._weights["start_cost"]
        encoder = representation.network.encoder
        # A frozen backbone is no part of the network.
        layers = zip(config.model.encoder, config.encoder_layers, strict=True)
        fixed = sum(summary.weights for layer, summary in layers if layer.is_fixed)
        return {
            "id": run.id,
            "pretraining_id": self._pretraining.id,
            "config": compact_json(run.config),
            "metric": representation.problem.criterion.metric,
            "tuned_on": tuned_on,
            "used_test_images": int(tuned_on == "test_images"),
            "shuffled_passes": config.online.shuffled_passes,
            "data_fingerprint": run.fingerprint or self._pretraining.fingerprint,
            "images_seen": self._weights["samples_seen"],
            "pretraining_seconds": self._weights["seconds"],
            "start_samples": start_samples,
            "start_seconds": start_seconds,
            "encoder_parameters": fixed + sum(weight.numel() for weight in encoder.parameters()),
            "wall_seconds": seconds,
            "device": devices.name(self._device),
            "threads": torch.get_num_threads(),
            "platform": platform.platform(),
            "versions": json.dumps(provenance.versions()),
            "commit": self._settings.commit,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
        }


def _has_own_network(config: PretrainingConfig) -> bool:
    return any(own_kinds([config.model, config.pretrain]))


def _data_of(run: EvaluationRun) -> object:
    return repr(run.config["evaluation"].get("dataset")), run.fingerprint
