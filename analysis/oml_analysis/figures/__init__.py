"""The figures of a study. Each is made only if the study has something to show in it."""

from collections.abc import Iterator

from oml_analysis.figures import curves, finals, representations, searches, tasks, training
from oml_analysis.figures.render import Drawing, RenderedFigure, paper_style, render
from oml_analysis.figures.styles import arm_styles
from oml_analysis.reading.study import StudyResults
from oml_analysis.scores.selection import Selection

__all__ = ["RenderedFigure", "draw_figures", "make_figures"]


def make_figures(study: StudyResults, selection: Selection) -> list[RenderedFigure]:
    with paper_style():
        return [render(drawing) for drawing in draw_figures(study, selection)]


def draw_figures(study: StudyResults, selection: Selection) -> Iterator[Drawing]:
    points, styles = selection.selected, arm_styles(study, selection.selected)
    yield from curves.online_curves(points, styles)
    yield from tasks.error_per_function(points, styles)
    yield from curves.iid_curves(points, styles)
    yield from finals.final_scores(points, styles)
    yield from representations.activations(points)
    yield from searches.grid_axes(selection, study.axes, styles)
    yield from searches.learning_rates(points, styles)
    yield from tasks.forgetting_maps(points)
    yield from training.training_curves(study, points, styles)
