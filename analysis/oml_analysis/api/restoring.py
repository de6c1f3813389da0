"""From a loaded Dataset, or a part of one, back to the runs that figures and tables are made of."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from oml_analysis.reading.study import FinishedRun, StudyResults, UnfinishedRun
from oml_analysis.scores.baseline import baseline_mistake
from oml_analysis.styling.style import Style, load_style
from oml_analysis.styling.view import View
from oml_runner.core.errors import InputError
from oml_runner.study.storage.results import describe
from oml_runner.study.storage.stored_configs import completed

RECORD = "record"
"""The variable that holds what padding and merging into columns would lose, as JSON."""

StyleGiven = Style | str | os.PathLike[str] | None

_WHOLE_NUMBERS = ("chosen", "diverged")


def record_of(run: FinishedRun, *, is_provisional: bool) -> dict[str, Any]:
    return {
        "entry": run.entry,
        "attributes": {k: v for k, v in run.attributes.items() if k != "config"},
        "learned": run.arrays["learned"].tolist(),
        "shapes": {name: array.shape for name, array in run.arrays.items()},
        "provisional": is_provisional,
    }


def view_of(study: xr.Dataset, style: StyleGiven) -> View:
    if not isinstance(study, xr.Dataset) or RECORD not in study:
        raise InputError("Give the Dataset that load_study returns, or a part of it along `run`.")
    if "run" not in study.dims:
        study = study.expand_dims("run")
    if not study.sizes["run"]:
        raise InputError("This part of the study holds no run.")
    columns = {str(name): column.values for name, column in study.data_vars.items()}
    counts = np.atleast_1d(study["learned"].values).tolist()
    stored = list(map(json.loads, columns[RECORD]))
    runs = [_run(record, columns, row, counts) for row, record in enumerate(stored)]
    waiting = [UnfinishedRun(r["entry"], "missing") for r in stored if r["provisional"]]
    name, description = (study.attrs.get(key, "") for key in ("study", "description"))
    if not isinstance(style, Style):
        style = Style() if style is None else load_style(style)
    return View(StudyResults(name, description, [], [*runs, *waiting]), style)


def with_its_baseline(view: View) -> View:
    """Refuse a baseline that the study lacks. Other figures and tables don't need it."""
    name = view.style.baseline
    if name is not None and (mistake := baseline_mistake(name, view.study.entries)):
        raise InputError(f"baseline: {mistake}")
    return view


def _run(
    record: Mapping[str, Any], columns: Mapping[str, NDArray[Any]], row: int, counts: list[int]
) -> FinishedRun:
    arrays = {"learned": np.array(record["learned"])}
    for name in [name for name in record["shapes"] if name in columns]:
        dimensions, shape = describe(name).dimensions, tuple(record["shapes"][name])
        try:
            rows, sizes = map(counts.index, record["learned"]), zip(dimensions, shape, strict=True)
            indexes = [list(rows) if d == "learned" else slice(size) for d, size in sizes]
            values = columns[name][row, *indexes]
        except (ValueError, IndexError):
            values = None
        if values is None or values.shape != shape:
            raise InputError(f"{name} is cut short. Take parts of a study only along `run`.")
        arrays[name] = values.astype(np.int64) if name in _WHOLE_NUMBERS else values
    config = completed(json.loads(columns["config"][row]))
    return FinishedRun(record["entry"], arrays, record["attributes"], config)
