"""The tables of a study. Each is made only if the study has something to show in it."""

from oml_analysis.styling.view import View
from oml_analysis.tables import measures, scores, sources
from oml_analysis.tables.formats import ReportTable


def make_tables(view: View) -> list[ReportTable]:
    makers = (
        scores.final_scores,
        sources.learners,
        measures.comparisons,
        measures.continual,
        measures.compute,
        sources.beside_published,
        sources.sparsity,
        scores.chosen_settings,
    )
    return [table for make in makers if (table := make(view)).rows]
