"""Resolve `start_from`: to another arm's grid point, or to a file of weights."""

import os
import shutil
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.mistakes import Mistake
from oml_runner.io.atomic import replacing
from oml_runner.study.planning.identity import canonical
from oml_runner.study.spec.pairs import GridPoint
from oml_runner.study.spec.study import Study
from oml_runner.study.storage.sources import weights_digest
from oml_runner.study.storage.store import Store

_UNZIPPED_MARK = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
"""The number that torch.save starts with when it writes no zip archive."""


class WeightsFile(NamedTuple):
    path: Path
    digest: str

    def copy_to(self, store: Store) -> None:
        """Store a copy for the jobs, which a later change to the file can't reach."""
        copy = store.starting_weights(self.digest)
        if not (copy.exists() and weights_digest(copy) == self.digest):
            with replacing(copy) as temporary:
                shutil.copyfile(self.path, temporary)


Start = int | WeightsFile | None
"""The position of a point in the study, a file, or a random encoder."""


def find_starts(study: Study) -> list[Start]:
    """Return the start of each of the study's points."""
    files: dict[Path, WeightsFile] = {}
    starts: list[Start] = []
    for point in study.points:
        try:
            starts.append(_start_of(study, point, files))
        except InputError as error:
            study.refuse([(point, Mistake.at("pretrain.start_from", str(error)))])
    for position, point in enumerate(study.points):
        chain = [position]
        while isinstance(earlier := starts[chain[-1]], int):
            if earlier in chain:
                circle = " -> ".join(study.points[p].pretrain for p in [*chain, earlier])
                message = f"goes in a circle: {circle}"
                study.refuse([(point, Mistake.at("pretrain.start_from", message))])
            chain.append(earlier)
    return starts


def _start_of(study: Study, point: GridPoint, files: dict[Path, WeightsFile]) -> Start:
    if not (name := point.config.pretrain.start_from):
        return None
    if name in study.document.table["pretrain"]:
        return _point_of_arm(study, point, name)
    folder = study.document.folder_of(("pretrain", point.pretrain, "start_from"))
    path = folder / os.path.expanduser(name)
    if not path.is_file():
        fix = suggest(name, study.document.table["pretrain"].keys() - {point.pretrain})
        raise InputError(f"no arm has this label, and there is no file {path}. {fix}")
    if path not in files:
        with path.open("rb") as file:
            if not (_UNZIPPED_MARK in file.read(32) or zipfile.is_zipfile(file)):
                raise InputError(f"{path} is truncated, or wasn't written by torch.save")
        files[path] = WeightsFile(path, weights_digest(path))
    return files[path]


def pretraining_axes(axes: dict[str, Any]) -> dict[str, Any]:
    return {key: v for key, v in axes.items() if not key.startswith(("online.", "evaluation."))}


def _point_of_arm(study: Study, point: GridPoint, label: str) -> int:
    """Return the point whose encoder fits, and whose data and model have the same grid values."""

    def encoder(of: GridPoint) -> object:
        model = of.config.model
        return canonical([model.encoder, model.gate]), of.config.dataset.input_spec

    shared = {k: v for k, v in point.axes.items() if k.startswith(("dataset.", "model."))}
    wanted = encoder(point)
    # The grid's values tell points apart even where `--smoke` cuts them to the same budget.
    fitting = {
        repr(pretraining_axes(other.axes)): position
        for position, other in enumerate(study.points)
        if other.pretrain == label
        and all(other.axes.get(axis, value) == value for axis, value in shared.items())
        and encoder(other) == wanted
    }
    if not fitting:
        raise InputError(f"{label} has another encoder, gate or shape of input")
    if len(fitting) > 1:
        raise InputError(f"{label} has {len(fitting)} grid points. Start from an arm with one")
    return next(iter(fitting.values()))
