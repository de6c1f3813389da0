"""Try own layers, methods and learners out, to find the files and modules that they depend on."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from oml_runner.core.errors import OwnCodeError
from oml_runner.core.kind import Kind, definitions, own_kinds
from oml_runner.core.own.frames import calling_own_code
from oml_runner.core.own.inputs import Inputs, forget_loose_modules, is_library
from oml_runner.core.settings import Settings
from oml_runner.layers.base import Layer, TensorSpec
from oml_runner.layers.model import AnyLayer
from oml_runner.learners import AnyLearner
from oml_runner.learners.base import Learner
from oml_runner.methods import Method
from oml_runner.methods.trained import TrainedMethod
from oml_runner.study.configs import METHODS, RunConfig
from oml_runner.study.storage.sources import Sources
from oml_runner.study.storage.store import Store

# Their libraries open them in compiled code, which Python can't watch. So it is enough to name one.
_READ_UNSEEN = (".safetensors", ".h5", ".hdf5", ".onnx", ".parquet")


class _OneKind(Settings):
    layer: AnyLayer | None = Field(default=None)
    method: Annotated[Method, METHODS] | None = Field(default=None)
    learner: AnyLearner | None = Field(default=None)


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
    return RunInputs(found, _inputs_of(run.online, run))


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
        key += (run.features, run.stream_outputs, run.dataset.has_classes)
    elif isinstance(kind, Method):
        key += (repr(run.model), run.dataset.input_spec)

    def found() -> dict[str, str]:
        if (seen := _watch(kind, run, inputs, in_training)).written:
            # The code may have made a file which it will read from now on.
            seen = _watch(kind, run, inputs, in_training)
        return {path: digest for path, digest in seen.read.items() if Path(path).exists()}

    return kind.definition.remembered(key, found)


def _watch(kind: Kind, run: RunConfig, inputs: TensorSpec | None, in_training: bool) -> Inputs:
    """Import the code anew, as a job does, so that no cache in it hides a file from us."""
    from oml_runner.core.seeds import seeded_globals
    from oml_runner.nn.held_state import HeldState
    from oml_runner.study.planning import made_up

    code = {definition.source.id: definition.source for definition in definitions(kind)}
    role = "layer" if isinstance(kind, Layer) else "method" if kind is run.pretrain else "learner"
    table = _OneKind.model_validate({role: kind}).model_dump(mode="json", include={role})
    seen, sources, built = Inputs(code.values()), Sources(Store(Path()), code), None
    with seeded_globals("trial"), calling_own_code(kind.title):
        prepares = isinstance(kind, TrainedMethod) and kind.has_own_prepare
        network = made_up.network(run) if prepares else None
        forget_loose_modules()
        with sources, seen.watching():
            fresh = getattr(sources.parse(_OneKind, table), role)
            # Made-up data may be to blame for an exception here. If not, the run shows it.
            with suppress(Exception, SystemExit):
                if inputs:
                    built = fresh.build(inputs, run.model.init, ("trial",))
                elif network:
                    fresh.prepare(built := network)
                elif role == "learner":
                    made_up.learn(fresh, run)
            if in_training:
                try:
                    HeldState({role: built, kind.title: fresh}).require_saveable()
                except OwnCodeError as error:
                    raise OwnCodeError(f"{kind.title}: {error}.") from error
    for source in code.values():
        named = [*_strings(table), *source.strings()]
        beside = [Path(), *(module.path.parent for module in source.modules.values())]
        for name in {name for name in named if name.strip("./")}:
            for folder in beside:
                for path in _read_unseen(folder / os.path.expanduser(name)):
                    seen.add(path.resolve())
        for path in source.imported_from_elsewhere(is_library):
            seen.add(path)
    return seen


def _read_unseen(place: Path) -> list[Path]:
    """Return the files at a named place that a library would open in compiled code."""
    if place.name.endswith(_READ_UNSEEN):
        return [place]
    with suppress(OSError, ValueError, zipfile.BadZipFile):  # Most strings name no file.
        if place.is_dir():
            return list(place.glob("*.safetensors"))
        if place.is_file():
            with zipfile.ZipFile(place) as archive:
                # Only TorchScript has this member. torch.load opens its files in Python.
                return [place for name in archive.namelist() if name.endswith("/constants.pkl")]
    return []


def _strings(table: Any) -> Iterator[str]:
    if isinstance(table, str):
        yield table
    children: Iterable[object] = table.values() if isinstance(table, dict) else table
    for child in children if isinstance(table, dict | list) else ():
        yield from _strings(child)
