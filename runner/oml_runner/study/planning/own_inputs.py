"""Try own code out, to find the files and modules that it depends on."""

import os
import zipfile
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from oml_runner import nn
from oml_runner.core.errors import OwnCodeError
from oml_runner.core.kind import Kind, definitions, own_kinds
from oml_runner.core.mistakes import refuse
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.own.inputs import Inputs, forget_loose_modules, is_library
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.settings import Settings
from oml_runner.io.toml_file import walk
from oml_runner.layers.base import Layer, TensorSpec
from oml_runner.layers.model import AnyLayer
from oml_runner.learners import AnyLearner
from oml_runner.learners.base import Learner
from oml_runner.learners.user_module import ModuleLearner
from oml_runner.methods import Method
from oml_runner.methods.trained import TrainedMethod
from oml_runner.metrics import AnyMetric
from oml_runner.metrics.base import Metric
from oml_runner.scenarios import AnyScenario
from oml_runner.scenarios.base import Scenario
from oml_runner.study.configs import METHODS, RunConfig
from oml_runner.study.planning import made_up
from oml_runner.study.storage.sources import Sources
from oml_runner.study.storage.store import Store

# Their libraries open them in compiled code, which Python can't watch. So it is enough to name one.
_READ_UNSEEN = (".safetensors", ".h5", ".hdf5", ".onnx", ".parquet")


class _OneKind(Settings):
    layer: AnyLayer | None = None
    method: Annotated[Method, METHODS] | None = None
    learner: AnyLearner | None = None
    scenario: AnyScenario | None = None
    metric: AnyMetric | None = None


_ROLES: dict[str, Any] = {
    "layer": Layer,
    "method": Method,
    "learner": Learner,
    "scenario": Scenario,
    "metric": Metric,
}


class RunInputs(NamedTuple):
    """The digest of each input, by its path. A data set counts by its arrays instead."""

    pretraining: dict[str, str]
    evaluation: dict[str, str]


def of_run(run: RunConfig) -> RunInputs:
    found: dict[str, str] = {}
    trains = isinstance(run.pretrain, TrainedMethod)
    for layers in (run.model.encoder, run.model.gate) if any(own_kinds(run.model)) else ():
        inputs = run.dataset.input_spec
        for layer in layers:
            found |= _inputs_of(layer, run, inputs, in_training=trains)
            inputs = layer.summary(inputs).output
    for kind in own_kinds(run.pretrain):
        found |= _inputs_of(kind, run, in_training=trains)
    if isinstance(run.online, ModuleLearner) and run.online.trains_itself:
        _check_network(run.online, run)
    for metric in run.evaluation.metrics:
        _check_metric(metric, run)
    of_streams = run.online, run.evaluation.scenario, *run.evaluation.metrics
    return RunInputs(found, {k: v for kind in of_streams for k, v in _inputs_of(kind, run).items()})


def _check_metric(metric: Metric, run: RunConfig) -> None:
    """Try a user's metric now that the data has settled the outputs, and before any training."""

    def attempt() -> None:
        with calling_own_code(f"{metric.title} fails"):
            made_up.measure(metric, run)

    if metric.definition:
        try:
            metric.definition.remembered((repr(metric), run.facts), attempt)
        except OwnCodeError as error:
            refuse([f"evaluation.metrics: {error}"])


def _check_network(learner: ModuleLearner, run: RunConfig) -> None:
    """Try the learner on the layers that it will get, of which `check` isn't told."""
    if not made_up.trains_backbone(run):
        key = repr(run.model), run.evaluation.frozen_layers
        mistakes = learner.check_network(run.facts, key, lambda: made_up.learning_layers(run))
        refuse(f"online.kind: {mistake.message}" for mistake in mistakes)


def with_inputs(fingerprint: str | None, inputs: Mapping[str, str]) -> str:
    """Extend the data's fingerprint by these inputs. Where they lie doesn't count."""
    paths = sorted(map(Path, inputs), key=lambda path: (path.name, path))
    return (fingerprint or "") + "".join(f" {path.name}={inputs[str(path)]}" for path in paths)


def _inputs_of(
    kind: Kind, run: RunConfig, inputs: TensorSpec | None = None, *, in_training: bool = False
) -> dict[str, str]:
    if kind.definition is None:
        return {}
    key: tuple[object, ...] = (Inputs, in_training, repr(kind), inputs)
    if isinstance(kind, Learner):
        key += (run.facts, run.evaluation.frozen_layers, run.evaluation.scenario.kind)
    elif isinstance(kind, Method):
        key += (repr(run.model), run.dataset.input_spec)
    elif isinstance(kind, Scenario):
        key += (run.dataset.input_spec, run.evaluation.classes_per_task)

    def found() -> dict[str, str]:
        if (seen := _watch(kind, run, inputs, in_training)).written:
            # The code may have made a file which it will read from now on.
            seen = _watch(kind, run, inputs, in_training)
        return {path: digest for path, digest in seen.read.items() if Path(path).exists()}

    return kind.definition.remembered(key, found)


def _watch(kind: Kind, run: RunConfig, inputs: TensorSpec | None, in_training: bool) -> Inputs:
    """Import the code anew, as a job does, so that no cache in it hides a file from us."""
    code = {definition.source.id: definition.source for definition in definitions(kind)}
    role = next(role for role, base in _ROLES.items() if isinstance(kind, base))
    table = _OneKind.model_validate({role: kind}).model_dump(mode="json", include={role})
    seen, sources, built = Inputs(code.values()), Sources(Store(Path()), code), None
    with seeded_globals("trial"), calling_own_code(kind.title):
        prepares = isinstance(kind, TrainedMethod) and kind.has_own_prepare
        network = made_up.network(run) if prepares else None
        needs_layers = kind is run.online and run.online.trains_itself
        layers = made_up.learning_layers(run) if needs_layers else None
        forget_loose_modules()
        with closing(sources), seen.watching():
            fresh = getattr(sources.parse(_OneKind, table), role)
            # Made-up data may be to blame for an exception here. If not, the run shows it.
            with suppress(Exception, SystemExit):
                if inputs:
                    built = fresh.build(inputs, run.model.init, ("trial",))
                elif network:
                    fresh.prepare(built := network)
                elif role == "learner":
                    made_up.learn(fresh, run, layers)
                elif role == "scenario":
                    made_up.split(fresh, run)
                elif role == "metric":
                    made_up.measure(fresh, run)
            if in_training:
                try:
                    nn.HeldState({role: built, kind.title: fresh}).require_saveable()
                except OwnCodeError as error:
                    raise OwnCodeError(f"{kind.title}: {error}.") from error
    for source in code.values():
        named = [*(text for _, text in walk(table) if isinstance(text, str)), *source.strings()]
        beside = [Path(), *(module.path.parent for module in source.modules.values())]
        names = {os.path.expanduser(name) for name in named if name.strip("./")}
        for path in (p for name in names for folder in beside for p in _read_unseen(folder / name)):
            seen.add(path.resolve())
        for path in source.imported_from_elsewhere(is_library):
            seen.add(path)
    return seen


def _read_unseen(path: Path) -> list[Path]:
    """Return the files at a named path that a library would open in compiled code."""
    if path.name.endswith(_READ_UNSEEN):
        return [path]
    with suppress(OSError, ValueError, zipfile.BadZipFile):  # Most strings name no file.
        if path.is_dir():
            return list(path.glob("*.safetensors"))
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                # Only TorchScript has this member. torch.load opens its files in Python.
                return [path for name in archive.namelist() if name.endswith("/constants.pkl")]
    return []
