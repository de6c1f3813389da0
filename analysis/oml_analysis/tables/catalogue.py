"""The tables of a study. Each is made only if the study has something to show in it."""

from dataclasses import replace

from oml_analysis.styling.names import TEST_IMAGES_MARK, TEST_IMAGES_NOTE, Labelled
from oml_analysis.styling.view import View
from oml_analysis.tables import measures, scores, sources
from oml_analysis.tables.formats import ReportTable


def make_tables(view: View) -> list[ReportTable]:
    makers = (
        scores.final_scores,
        sources.learners,
        measures.comparisons,
        measures.continual,
        measures.accuracy_matrix,
        measures.compute,
        sources.beside_published,
        sources.sparsity,
        scores.chosen_settings,
    )
    tables = [_with_mark_explained(table) for make in makers if (table := make(view)).rows]
    if view.has_pretraining:
        return tables
    idle = {"Samples", "Pretraining time", *(() if view.names_pretraining else ["Pretraining"])}
    return [table.hiding(idle) for table in tables]


def _with_mark_explained(table: ReportTable) -> ReportTable:
    labels = (cell for row in table.rows for cell in row if isinstance(cell, Labelled))
    if any(label.shown.endswith(TEST_IMAGES_MARK) for label in labels):
        return replace(table, caption=f"{table.caption} {TEST_IMAGES_NOTE}.")
    return table
