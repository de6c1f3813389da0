"""A study as one xarray Dataset."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from oml_analysis.api.restoring import RECORD, records
from oml_analysis.reading.combining import combine
from oml_analysis.reading.study import (
    FinishedRun,
    StudyResults,
    as_text,
    find_studies,
    flattened,
    read_study,
)
from oml_analysis.scores.selection import Selection, select
from oml_runner.core.errors import InputError
from oml_runner.study.storage.results import CANDIDATE_PREFIX, VARIABLES, describe

log = logging.getLogger(__name__)

Folder = str | os.PathLike[str]

_LABELS = ("id", "pretraining_id", "pretrain", "online", "seed")


def load_study(results: Folder, name: str | None = None) -> xr.Dataset:
    """Load a study's finished runs along a `run` dimension, with their settings as coordinates.

    `name` may be left out if the folder holds one study. Runs that differ in their counts, streams
    or features are padded with NaN. The attribute `unfinished` names the runs that are left out.
    """
    found = find_studies([Path(results)], [] if name is None else [name])
    if len(found) > 1:
        raise InputError(f"{results} holds several studies. Name one of: {', '.join(found)}.")
    return load_studies(results, list(found))


def load_studies(results: Folder | Sequence[Folder], names: str | Sequence[str] = ()) -> xr.Dataset:
    """Load the named studies, or all of them, from one folder or several, as one study.

    A label that means different things in two studies gets each study's name added.
    """
    folders = [results] if isinstance(results, str | os.PathLike) else results
    found = find_studies(list(map(Path, folders)), [names] if isinstance(names, str) else names)
    parts = [read_study(store, name) for name, stores in found.items() for store in stores]
    study = combine(" + ".join(found), parts)
    if not study.runs:
        raise InputError(
            f"No run of {study.name} in {' or '.join(map(str, folders))} has a readable result yet."
        )
    if study.unfinished:
        log.warning(
            "%s: %d of %d runs are left out. The attribute 'unfinished' names them.",
            *(study.name, len(study.unfinished), len(study.entries)),
        )
    learned = np.unique(np.concatenate([run.arrays["learned"] for run in study.runs]))
    selection = select(study)
    coordinates = _run_coordinates(study, selection)
    provenance = _columns([run.attributes for run in study.runs])
    provenance[RECORD] = xr.Variable("run", _column(list(records(study, selection))))
    return xr.Dataset(
        _stored_variables(study.runs, learned)
        | _chosen_settings(study.runs, learned)
        | {key: column for key, column in provenance.items() if key not in coordinates},
        coords=coordinates | {"learned": xr.Variable("learned", learned, _described("learned"))},
        attrs={
            "study": study.name,
            "description": study.description,
            "unfinished": "\n".join(map(str, study.unfinished)),
        },
    )


def _described(name: str) -> dict[str, str]:
    return {"long_name": describe(name).long_name, "units": describe(name).units}


def _stored_variables(runs: Sequence[FinishedRun], learned: NDArray[Any]) -> dict[str, xr.Variable]:
    stored = dict.fromkeys(name for run in runs for name in run.arrays)
    names = [n for n in stored if n in VARIABLES or n.startswith(CANDIDATE_PREFIX)]
    sizes: dict[str, int] = {}
    for run in runs:
        for name in run.arrays.keys() & names:
            for dimension, size in zip(
                describe(name).dimensions, run.arrays[name].shape, strict=True
            ):
                sizes[dimension] = max(size, sizes.get(dimension, 0))
    sizes["learned"] = len(learned)
    return {name: _padded(name, runs, sizes, learned) for name in names if name != "learned"}


def _padded(
    name: str, runs: Sequence[FinishedRun], sizes: Mapping[str, int], learned: NDArray[Any]
) -> xr.Variable:
    dimensions = describe(name).dimensions
    shape = tuple(sizes[dimension] for dimension in dimensions)
    arrays = {row: run.arrays[name] for row, run in enumerate(runs) if name in run.arrays}
    if len(arrays) == len(runs) and all(array.shape == shape for array in arrays.values()):
        values = np.stack(list(arrays.values()))
    else:
        dtype = np.result_type(np.float32, *{array.dtype for array in arrays.values()})
        values = np.full((len(runs), *shape), np.nan, dtype)
        for row, array in arrays.items():
            counts = np.searchsorted(learned, runs[row].arrays["learned"])
            places = [
                counts if dimension == "learned" else slice(size)
                for dimension, size in zip(dimensions, array.shape, strict=True)
            ]
            values[row, *places] = array
    return xr.Variable(("run", *dimensions), values, _described(name))


def _chosen_settings(runs: Sequence[FinishedRun], learned: NDArray[Any]) -> dict[str, xr.Variable]:
    """`chosen_lr` and its like, since `chosen` can't serve as an index once it is padded."""
    settings: dict[str, NDArray[np.float64]] = {}
    for row, run in enumerate(runs):
        counts = np.searchsorted(learned, run.arrays["learned"])
        for name, candidates in run.arrays.items():
            if (setting := name.removeprefix(CANDIDATE_PREFIX)) != name:
                if setting not in settings:
                    settings[setting] = np.full((len(runs), len(learned)), np.nan)
                settings[setting][row, counts] = candidates[run.arrays["chosen"]]
    return {
        f"chosen_{setting}": xr.Variable(
            ("run", "learned"), values, {"long_name": f"the {setting} that was used", "units": "1"}
        )
        for setting, values in settings.items()
    }


def _run_coordinates(study: StudyResults, selection: Selection) -> dict[str, xr.Variable]:
    """Labels, grid axes, and every other setting in which the runs differ."""
    selected = {run for point in selection.selected for run in point.runs}
    # As a coordinate, it stays with every variable that is taken out of the study.
    tuned_on = {run: point.tuned_on for point in selection.points for run in point.runs}
    labels = [
        {key: value for key, value in run.entry.items() if key in _LABELS}
        | {"selected": run in selected, "tuned_on": tuned_on[run]}
        for run in study.runs
    ]
    settings = _columns([dict(flattened(run.config)) | run.entry["axes"] for run in study.runs])
    axes = study.axes
    return _columns(labels) | {
        name: column
        for name, column in settings.items()
        if name in axes or (column.values != column.values[0]).any()
    }


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, xr.Variable]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: xr.Variable("run", _column([row.get(name) for row in rows])) for name in names}


def _column(values: list[Any]) -> NDArray[Any]:
    """The plainest type that netCDF can store. A value that a run lacks is NaN or empty text."""
    types = set(map(type, values))
    if types in ({bool}, {int}):
        return np.array(values)
    if types <= {int, float, type(None)}:
        return np.array(values, dtype=np.float64)
    return np.array(["" if value is None else as_text(value) for value in values], dtype=object)
