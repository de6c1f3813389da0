"""A loaded study's tables, as data frames with the columns of their CSV files."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from oml_analysis.api.restoring import StyleGiven, view_of, with_its_baseline
from oml_analysis.tables import differences, measures, scores
from oml_analysis.tables.formats import Row, spread


def summary_table(study: xr.Dataset) -> pd.DataFrame:
    """Return a row for each grid point, metric and count."""
    view = view_of(study, None)
    return _frame(*scores.summary(view.selection, view.study.axes))


def scores_table(study: xr.Dataset, style: StyleGiven = None) -> pd.DataFrame:
    """Return each pair of arms at its last count, with accuracies in percent."""
    return _frame(*scores.final_scores(view_of(study, style)).data())


def comparisons_table(study: xr.Dataset, style: StyleGiven = None) -> pd.DataFrame:
    """Return the differences between arms, with intervals and corrected p-values."""
    return _frame(*differences.comparisons(view_of(study, style)).data())


def differences_table(study: xr.Dataset, style: StyleGiven = None) -> pd.DataFrame:
    """Return each pair of arms' difference from the style's baseline, or from the default one."""
    return _frame(*differences.from_baseline(with_its_baseline(view_of(study, style))).data())


def continual_table(study: xr.Dataset, style: StyleGiven = None) -> pd.DataFrame:
    """Return average accuracy, forgetting and backward transfer."""
    return _frame(*measures.continual(view_of(study, style)).data())


def accuracy_matrix_table(study: xr.Dataset, style: StyleGiven = None) -> pd.DataFrame:
    """Return the mean score on each task, with a row for each task that was just learned."""
    return _frame(*measures.accuracy_matrix(view_of(study, style)).data())


def compute_table(study: xr.Dataset, style: StyleGiven = None) -> pd.DataFrame:
    """Return each arm's parameters, memory, samples and time."""
    return _frame(*measures.compute(view_of(study, style)).data())


def _frame(columns: Sequence[str], rows: Sequence[Row]) -> pd.DataFrame:
    header, cells = spread(columns, rows)
    values = [[str(cell) if isinstance(cell, str) else cell for cell in row] for row in cells]
    return pd.DataFrame(values, columns=header)
