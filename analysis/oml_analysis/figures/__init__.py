"""The figures of a study. Each is made only if the study has something to show in it."""

from collections.abc import Iterator

from oml_analysis.figures.costs import against_costs
from oml_analysis.figures.curves import score_curves
from oml_analysis.figures.differences import from_baseline
from oml_analysis.figures.finals import final_scores
from oml_analysis.figures.grid_axes import every_axis
from oml_analysis.figures.measurements import anytime_curves, metric_curves
from oml_analysis.figures.published import beside_published
from oml_analysis.figures.rates import learning_rates
from oml_analysis.figures.render import Drawing, RenderedFigure, paper_style, render
from oml_analysis.figures.representations import activations
from oml_analysis.figures.tasks import error_per_function, forgetting_maps
from oml_analysis.figures.training import logged_curves, training_curves
from oml_analysis.styling.view import View


def make_figures(view: View) -> list[RenderedFigure]:
    with paper_style(view.style):
        return [render(drawing, view.style.formats) for drawing in draw_figures(view)]


def draw_figures(view: View) -> Iterator[Drawing]:
    yield from from_baseline(view)
    yield from score_curves(view)
    yield from error_per_function(view)
    yield from score_curves(view, iid=True)
    yield from final_scores(view)
    yield from anytime_curves(view)
    yield from metric_curves(view)
    yield from against_costs(view)
    yield from beside_published(view)
    yield from activations(view)
    yield from every_axis(view)
    yield from learning_rates(view)
    yield from forgetting_maps(view)
    yield from training_curves(view)
    yield from logged_curves(view)
