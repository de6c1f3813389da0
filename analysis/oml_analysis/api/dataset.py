"""A study as one xarray Dataset."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from oml_analysis.api.restoring import RECORD, record_of
from oml_analysis.reading.combining import combine
from oml_analysis.reading.study import FinishedRun, as_text, find_studies, flattened, read_study
from oml_analysis.scores.points import PointResults
from oml_analysis.scores.selection import Selection
from oml_runner.core.errors import InputError
from oml_runner.metrics.base import METRIC_PREFIX
from oml_runner.study.storage.results import CANDIDATE_PREFIX, VARIABLES, Variable, describe

log = logging.getLogger(__name__)

Folder = str | os.PathLike[str]

_LABELS = ("id", "pretraining_id", "pretrain", "online", "seed")
_INDEXES = ("learned", "after_task")
_DERIVED = {
    "after_task": Variable(("after_task",), "tasks learned"),
    "accuracy_matrix": Variable(("after_task", "task"), "mean score of each task"),
}


def load_study(results: Folder, name: str | None = None) -> xr.Dataset:
    """Load a study's finished runs along a `run` dimension, with their settings as coordinates.

    `name` may be left out if the folder holds one study. Runs that differ in their counts, streams
    or features are padded with NaN. The attribute `unfinished` names the runs that are left out.
    """
    found = dict(find_studies([Path(results)], [] if name is None else [name]))
    if len(found) > 1:
        raise InputError(f"{results} holds several studies. Name one of: {', '.join(found)}.")
    return load_studies(results, list(found))


def load_studies(results: Folder | Sequence[Folder], names: str | Sequence[str] = ()) -> xr.Dataset:
    """Load the named studies, or all of them, from one folder or several, as one study.

    A label that means different things in two studies gets each study's name added.
    """
    folders = [results] if isinstance(results, str | os.PathLike) else results
    found = find_studies(list(map(Path, folders)), [names] if isinstance(names, str) else names)
    study = combine(" + ".join(dict(found)), [read_study(store, name) for name, store in found])
    if not study.runs:
        where = " or ".join(map(str, folders))
        raise InputError(f"No run of {study.name} in {where} has a readable result yet.")
    if study.unfinished:
        left_out = f"{len(study.unfinished)} of {len(study.entries)} runs are left out"
        log.warning("%s: %s. The attribute 'unfinished' names them.", study.name, left_out)
    selection = Selection(study)
    points = {run: point for point in selection.points for run in point.runs}
    # As coordinates, these stay with every variable that is taken out of the study.
    labels = [
        {key: value for key, value in run.entry.items() if key in _LABELS}
        | {"selected": points[run] in selection.rivals}
        | {"tuned_on": points[run].tuned_on, "scenario": points[run].scenario}
        for run in study.runs
    ]
    settings = _columns([dict(flattened(run.config)) | run.entry["axes"] for run in study.runs])
    coordinates = _columns(labels) | {
        name: column
        for name, column in settings.items()
        if name in study.axes or (column.values != column.values[0]).any()
    }
    records = [record_of(r, is_provisional=points[r] in selection.provisional) for r in study.runs]
    provenance = _columns([run.attributes for run in study.runs]) | {RECORD: _column(records)}
    variables = dict(_stacked([_arrays(run, points[run]) for run in study.runs]))
    variables |= {key: column for key, column in provenance.items() if key not in coordinates}
    unfinished = "\n".join(map(str, study.unfinished))
    attributes = {"study": study.name, "description": study.description, "unfinished": unfinished}
    return xr.Dataset(variables, coordinates, attributes)


def _arrays(run: FinishedRun, point: PointResults) -> dict[str, NDArray[Any]]:
    """Return the run's stored variables, and those that are derived from them."""
    known = (name for name in run.arrays if name in VARIABLES or name.startswith(METRIC_PREFIX))
    arrays = {name: run.arrays[name] for name in known}
    for setting in point.candidates:
        arrays[CANDIDATE_PREFIX + setting] = tried = run.arrays[CANDIDATE_PREFIX + setting]
        # Once `chosen` is padded, it can't serve as an index.
        arrays[f"chosen_{setting}"] = tried[arrays["chosen"]].astype(np.float64)
    if "forgetting" in arrays:
        arrays["accuracy_matrix"] = arrays["forgetting"]
    return arrays | {"after_task": np.array(point.task_counts)}


def _describe(name: str) -> Variable:
    if name.startswith("chosen_"):
        return Variable(("learned",), f"the {name.removeprefix('chosen_')} that was used")
    return _DERIVED.get(name) or describe(name)


def _stacked(runs: Sequence[Mapping[str, NDArray[Any]]]) -> Iterator[tuple[str, xr.Variable]]:
    """Yield each variable along `run`. Runs line up by their counts, and NaN pads the rest."""
    indexes = {name: np.unique(np.concatenate([run[name] for run in runs])) for name in _INDEXES}
    sizes = {name: len(values) for name, values in indexes.items()}
    for name, array in (item for run in runs for item in run.items()):
        for dimension, size in zip(_describe(name).dimensions, array.shape, strict=True):
            sizes[dimension] = max(size, sizes.get(dimension, 0))
    for name in dict.fromkeys(name for run in runs for name in run):
        dimensions, long_name, units = _describe(name)
        shape = tuple(sizes[dimension] for dimension in dimensions)
        arrays = {row: run[name] for row, run in enumerate(runs) if name in run}
        if name in indexes:
            values = indexes[name]
        elif len(arrays) == len(runs) and all(array.shape == shape for array in arrays.values()):
            values = np.stack(list(arrays.values()))
        else:
            dtype = np.result_type(np.float32, *{array.dtype for array in arrays.values()})
            values = np.full((len(runs), *shape), np.nan, dtype)
            for row, array in arrays.items():
                block = (
                    indexes[d].searchsorted(runs[row][d]) if d in indexes else slice(size)
                    for d, size in zip(dimensions, array.shape, strict=True)
                )
                values[row, *block] = array
        along = dimensions if name in indexes else ("run", *dimensions)
        yield name, xr.Variable(along, values, {"long_name": long_name, "units": units})


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, xr.Variable]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _column([row.get(name) for row in rows]) for name in names}


def _column(values: list[Any]) -> xr.Variable:
    """Choose the simplest type that netCDF can store. A missing value is NaN or empty text."""
    types = set(map(type, values))
    if types in ({bool}, {int}):
        return xr.Variable("run", np.array(values))
    if types <= {int, float, type(None)}:
        return xr.Variable("run", np.array(values, dtype=np.float64))
    return xr.Variable("run", np.array(["" if v is None else as_text(v) for v in values], object))
