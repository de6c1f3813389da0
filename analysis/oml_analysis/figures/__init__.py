"""The figures of a study. Each is made only if the study has something to show in it."""

from collections.abc import Iterator

from oml_analysis.figures import (
    curves,
    finals,
    grid_axes,
    published,
    rates,
    representations,
    tasks,
    training,
)
from oml_analysis.figures.render import Drawing, RenderedFigure, paper_style, render
from oml_analysis.styling.view import View

__all__ = ["RenderedFigure", "draw_figures", "make_figures"]


def make_figures(view: View) -> list[RenderedFigure]:
    with paper_style(view.style):
        return [render(drawing, view.style.formats) for drawing in draw_figures(view)]


def draw_figures(view: View) -> Iterator[Drawing]:
    yield from curves.score_curves(view)
    yield from tasks.error_per_function(view)
    yield from curves.score_curves(view, iid=True)
    yield from finals.final_scores(view)
    yield from published.beside_published(view)
    yield from representations.activations(view)
    yield from grid_axes.every_axis(view)
    yield from rates.learning_rates(view)
    yield from tasks.forgetting_maps(view)
    yield from training.training_curves(view)
