"""A loaded study's figures, as matplotlib Figures."""

from collections.abc import Callable, Iterator
from functools import partial

import xarray as xr
from matplotlib.figure import Figure

from oml_analysis.api.restoring import StyleGiven, view_of, with_its_baseline
from oml_analysis.figures import (
    costs,
    curves,
    differences,
    finals,
    grid_axes,
    measurements,
    published,
    rates,
    representations,
    tasks,
)
from oml_analysis.figures.render import Drawing, paper_style
from oml_analysis.scores.points import METRIC_NAMES
from oml_analysis.styling.view import View
from oml_runner.core.errors import InputError, suggest

Draw = Callable[[View], Iterator[Drawing]]


def plot_curves(
    study: xr.Dataset, style: StyleGiven = None, *, metric: str | None = None, iid: bool = False
) -> Figure:
    """Draw scores against the count learned. `iid` takes the learners that shuffle."""
    wanted = f"{metric or 'scores'} of a learner that {'shuffles' if iid else 'follows'} its stream"
    return _plot(study, style, partial(curves.score_curves, metric=metric, iid=iid), wanted, metric)


def plot_final_scores(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw a row for each pair of arms and condition, at its last count."""
    most = 300
    wanted = f"scores that fit {most} rows"
    return _plot(study, style, lambda view: finals.final_scores(view, range(most + 1)), wanted)


def plot_differences(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw each pair of arms' difference from the style's baseline, or from the default one."""
    wanted = "arm to compare with the baseline"
    return _plot(study, style, lambda v: differences.from_baseline(with_its_baseline(v)), wanted)


def plot_costs(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw the final score against the learner's memory, and against its samples."""
    return _plot(study, style, costs.against_costs, "two learners with stored costs")


def plot_metrics(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw each of `evaluation.metrics` against the count learned."""
    return _plot(study, style, measurements.metric_curves, "evaluation.metrics")


def plot_anytime(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw the scores along the stream that `evaluation.score_every` asks for."""
    return _plot(study, style, measurements.anytime_curves, "evaluation.score_every")


def plot_published(
    study: xr.Dataset, style: StyleGiven = None, *, metric: str | None = None
) -> Figure:
    """Draw each method's curve beside published scores."""
    wanted = "arm under a published protocol"
    return _plot(study, style, partial(published.beside_published, metric=metric), wanted, metric)


def plot_axis(study: xr.Dataset, axis: str, style: StyleGiven = None) -> Figure:
    """Draw the final score against an axis of the grid, or a drawn setting."""

    def draw(view: View) -> Iterator[Drawing]:
        if axis not in view.study.axes:
            raise InputError(f"The study has no axis {axis!r}. {suggest(axis, view.study.axes)}")
        return grid_axes.one_axis(view, axis)

    return _plot(study, style, draw, f"two values of {axis} under one scenario")


def plot_learning_rates(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw the tuning score against the online rate."""
    return _plot(study, style, rates.learning_rates, "learner that tried several rates")


def plot_forgetting(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw the accuracy matrix as a heat map: each task's score as the stream goes on."""
    return _plot(study, style, tasks.forgetting_maps, "learner that follows its stream")


def plot_task_errors(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw each function's error at the end of the stream."""
    return _plot(study, style, tasks.error_per_function, "regression on an ordered stream")


def plot_representations(study: xr.Dataset, style: StyleGiven = None) -> Figure:
    """Draw the features of three inputs, and their mean over many."""
    return _plot(study, style, representations.activations, "pretrained features")


def _plot(
    study: xr.Dataset, style: StyleGiven, draw: Draw, wanted: str, metric: str | None = None
) -> Figure:
    if metric not in (None, *METRIC_NAMES):
        raise InputError(f"There is no metric {metric!r}. {suggest(str(metric), METRIC_NAMES)}")
    view = view_of(study, style)
    with paper_style(view.style):
        drawings = list(draw(view))
    if not drawings:
        raise InputError(f"There is nothing to draw: the study has no {wanted}.")
    if len(drawings) > 1:
        example = 'study.isel(run=study.metric == "test_accuracy")'
        raise InputError(f"The study holds both classes and regression. Draw one, as in {example}.")
    return drawings[0].figure
