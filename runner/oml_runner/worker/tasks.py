"""Make sure that a task's representation exists, then its evaluations."""

import functools
import json
import platform
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from oml_runner.errors import DamagedFileError, NewerFormatError, OmlError
from oml_runner.kinds.configs import PretrainingConfig, RunConfig
from oml_runner.kinds.datasets.base import Dataset
from oml_runner.learning import devices
from oml_runner.learning.encoders.network import Encoder, starting_network
from oml_runner.learning.evaluation.protocol import OnlineEvaluation
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.online.states import load_tensors, on_device
from oml_runner.learning.problems.interface import Problem
from oml_runner.planning.starts import WeightsFile
from oml_runner.planning.task import (
    STOPPED_STATUS,
    EvaluationRun,
    PretrainingRun,
    Task,
    WorkerOptions,
)
from oml_runner.storage import provenance
from oml_runner.storage.atomic import discard_partials, write_json
from oml_runner.storage.checksums import write_checked_json
from oml_runner.storage.results import Result, has_result, read_result, write_result
from oml_runner.storage.sources import Sources
from oml_runner.storage.status import read_status, write_status
from oml_runner.storage.store import Store
from oml_runner.worker import checkpoints
from oml_runner.worker.attempts import attempt
from oml_runner.worker.driver import Driver, Work, log
from oml_runner.worker.encoders import encoder_part
from oml_runner.worker.events import EventFile
from oml_runner.worker.problems import build_problem
from oml_runner.worker.starting_weights import load_starting_weights
from oml_runner.worker.stopping import Stopped, StopRequest

_NO_COST = (0.0, 0)
_KEYS_OF_WEIGHTS = ("network", "seconds", "samples_seen")


class Worker:
    def __init__(self, task: Task, settings: WorkerOptions, stop: StopRequest) -> None:
        self._task = task
        self._pretraining = task.pretraining
        self._settings = settings
        self._stop = stop
        self._store = Store(settings.results)
        self._sources = Sources(self._store)
        self._representations: dict[object, Representation] = {}

    def run(self) -> int:
        """Carry out the task and return the exit status. Each failure is recorded with its run."""
        try:
            if not self._attempt(self._pretraining, self._ensure_weights):
                return 1
            succeeded = [
                self._attempt(run, functools.partial(self._ensure_result, run))
                for run in self._task.evaluations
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
    def _config(self) -> PretrainingConfig:
        return self._sources.parse(PretrainingConfig, self._pretraining.config)

    @functools.cached_property
    def _problem(self) -> Problem:
        return self._build_problem(self._config.dataset, self._pretraining.decoded)

    def _build_problem(self, dataset: Dataset, decoded: Path | None) -> Problem:
        return build_problem(self._config, dataset, decoded, self._device, stop=self._stop)

    @functools.cached_property
    def _weights(self) -> dict[str, Any]:
        path = self._store.weights(self._pretraining.id)
        return checkpoints.load(path, _KEYS_OF_WEIGHTS)

    def _representation(self, run: EvaluationRun, config: RunConfig) -> Representation:
        """Evaluations on the same data share one, and so its features. Only the latest is kept."""
        other = config.evaluation.dataset
        if (key := (repr(other), run.fingerprint)) not in self._representations:
            self._representations.clear()
            network = starting_network(self._config, self._problem)
            load_tensors(network, self._weights["network"])
            problem = self._build_problem(other, run.decoded) if other else self._problem
            self._representations[key] = Representation(network, problem)
        return self._representations[key]

    def _start_encoder(self, encoder: Encoder) -> tuple[float, int]:
        """Returns the seconds and the samples that earlier pretrainings put into it."""
        run, store = self._pretraining, self._store
        if run.start_file:
            path = store.starting_weights(run.start_file)
            if WeightsFile.at(path).digest != run.start_file:
                raise DamagedFileError(f"{path} is damaged. Run its spec again.")
            load_starting_weights(encoder, path, self._config.pretrain.start_from)
        elif earlier := run.start_run:
            maker = Worker(Task(pretraining=earlier, evaluations=[]), self._settings, self._stop)
            if (exit_status := maker.run()) == STOPPED_STATUS:
                raise Stopped
            if exit_status:
                status = read_status(store, earlier.id)
                raise OmlError(
                    f"it starts from {earlier.label}, which failed: {status and status.cause}"
                )
            load_tensors(encoder, encoder_part(maker._weights["network"]))
            seconds, samples = maker._weights.get("start_cost", _NO_COST)
            return seconds + maker._weights["seconds"], samples + maker._weights["samples_seen"]
        return _NO_COST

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
        trained = self._copied_weights() or self._train()
        if run.unvalidated_id:
            write_json(store.same_weights(run.unvalidated_id), run.id)
        described = {
            "config": _compact(run.config),
            "sources": self._sources.named_in(run.config["model"]),
        }
        discard_partials(store.weights(run.id))
        checkpoints.save(store.weights(run.id), trained | described)
        store.pretraining_checkpoint(run.id).unlink(missing_ok=True)
        log.info("done in %.1f s", trained["seconds"])

    def _copied_weights(self) -> dict[str, Any] | None:
        run, store = self._pretraining, self._store
        with suppress(FileNotFoundError, DamagedFileError, NewerFormatError):
            if run.copy_of:
                stored = checkpoints.load(store.weights(run.copy_of), _KEYS_OF_WEIGHTS)
                log.info("taking the weights of %s, which differs only in validation", run.copy_of)
                stored["history"] = json.dumps(None)
                with suppress(DamagedFileError):
                    if history := store.read_history(run.copy_of):
                        # The other's validation had other settings.
                        history["validation_step"], history["validation_score"] = [], []
                        write_checked_json(store.history(run.id), history)
                        stored["history"] = json.dumps(history)
                return stored
        return None

    def _train(self) -> dict[str, Any]:
        run, store = self._pretraining, self._store
        log.info("pretraining %s on %s", run.label, devices.name(self._device))
        config = self._config
        network = starting_network(config, self._problem)
        start_cost = self._start_encoder(network.encoder)
        seconds, samples_seen = 0.0, 0
        if training := config.pretrain.build(network, self._problem, config.seed):

            def write_history() -> None:
                if training.completed:  # Or else a failure to resume would erase the history.
                    write_checked_json(store.history(run.id), training.history, durable=False)

            driver = self._driver(run.id, training, store.pretraining_checkpoint(run.id))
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
        return {
            "network": on_device(network.state_dict(), torch.device("cpu")),
            "inputs": tuple(self._problem.input_spec),
            "seconds": seconds,
            "samples_seen": samples_seen,
            "start_cost": start_cost,
            "history": json.dumps(training and training.history),
        }

    def _ensure_result(self, run: EvaluationRun) -> None:
        try:
            if has_result(self._store, run.id):
                return
        except DamagedFileError as error:
            log.warning("%s Evaluating it again.", error)
        except NewerFormatError:
            return
        result = self._copied_result(run) or self._evaluate(run)
        discard_partials(self._store.result(run.id))
        write_result(self._store, run.id, result)
        self._store.evaluation_checkpoint(run.id).unlink(missing_ok=True)
        EventFile(self._settings.events, run).write_scores(result.arrays)
        log.info("done in %.1f s", result.attributes["wall_seconds"])

    def _copied_result(self, run: EvaluationRun) -> Result | None:
        with suppress(FileNotFoundError, DamagedFileError, NewerFormatError):
            if run.copy_of:
                stored = read_result(self._store.result(run.copy_of))
                log.info("taking the result of %s, which had the same weights", run.copy_of)
                return Result(stored.arrays, {**stored.attributes, **self._identity(run)})
        return None

    def _evaluate(self, run: EvaluationRun) -> Result:
        log.info("evaluating %s on %s", run.label, devices.name(self._device))
        config = self._sources.parse(RunConfig, run.config)
        representation = self._representation(run, config)
        evaluation = OnlineEvaluation(representation, config.online, config.evaluation, config.seed)
        driver = self._driver(run.id, evaluation, self._store.evaluation_checkpoint(run.id))
        driver.run()
        statistics = representation.statistics(config.evaluation.representation_samples)
        attributes = self._identity(run) | self._attributes(run, config, driver.seconds)
        return Result(evaluation.arrays() | statistics, attributes)

    def _identity(self, run: EvaluationRun) -> dict[str, str | int | float]:
        return {
            "id": run.id,
            "pretraining_id": self._pretraining.id,
            "config": _compact(run.config),
        }

    def _driver(self, run_id: str, work: Work, checkpoint: Path) -> Driver:
        report = functools.partial(write_status, self._store, run_id)
        save_every, report_every = self._settings.checkpoint_seconds, self._settings.report_seconds
        return Driver(work, checkpoint, save_every, self._stop, report, report_every)

    def _attributes(
        self, run: EvaluationRun, config: RunConfig, seconds: float
    ) -> dict[str, str | int | float]:
        tuned_on = config.evaluation.tune_on
        start_seconds, start_samples = self._weights.get("start_cost", _NO_COST)
        encoder = self._representation(run, config).network.encoder
        # A frozen backbone is no part of the network.
        layers = zip(config.model.encoder, config.encoder_layers, strict=True)
        fixed = sum(summary.weights for layer, summary in layers if layer.is_fixed)
        return {
            "metric": self._problem.criterion.metric,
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


def _compact(config: dict[str, Any]) -> str:
    return json.dumps(config, separators=(",", ":"), ensure_ascii=False)
