"""The tables of a study. Each is made only if the study has something to show in it."""

from dataclasses import replace

from oml_analysis.styling.names import TEST_IMAGES_MARK, TEST_IMAGES_NOTE, Labelled
from oml_analysis.styling.view import View
from oml_analysis.tables import differences, measures, scores, sources
from oml_analysis.tables.formats import ReportTable


def make_tables(view: View) -> list[ReportTable]:
    makers = (
        scores.final_scores,
        differences.from_baseline,
        sources.beside_published_finals,
        sources.learners,
        differences.comparisons,
        measures.continual,
        measures.accuracy_matrix,
        measures.compute,
        sources.beside_published,
        sources.sparsity,
        scores.chosen_settings,
    )
    tables = [explained(view, table) for make in makers if (table := make(view)).rows]
    if view.has_pretraining:
        return tables
    idle = {"Samples", "Pretraining time", *(() if view.names_pretraining else ["Pretraining"])}
    return [table.hiding(idle) for table in tables]


def explained(view: View, table: ReportTable) -> ReportTable:
    caption = table.caption
    if "Learned" in table.columns and any(point.counted == "tasks" for point in view.selected):
        caption += " Under permuted, rotated and own scenarios, Learned counts tasks."
    labels = (cell for row in table.rows for cell in row if isinstance(cell, Labelled))
    if any(label.shown.endswith(TEST_IMAGES_MARK) for label in labels):
        caption += f" {TEST_IMAGES_NOTE}."
    return replace(table, caption=caption)
