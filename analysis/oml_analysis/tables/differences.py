"""Differences between arms: those from the baseline, and all that are listed."""

from collections.abc import Sequence

from more_itertools import flatten

from oml_analysis.scores.comparisons import BEST, Comparison
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View
from oml_analysis.styling.wording import baseline_caption, baseline_name, p_text, tests_caption
from oml_analysis.tables.formats import Cell, Numeral, ReportTable, Row

_ROWS_OF_A_PAGE = 30
_OUTCOME = [
    "Difference, corrected CI",
    "p",
    "With uncorrected CI",
    "Uncorrected p",
    "Test",
    "Learned",
]


def from_baseline(view: View) -> ReportTable:
    found = view.differences
    caption = f"{baseline_caption(view)} {tests_caption(view, list(flatten(found)))}"
    title, columns = f"Differences from {baseline_name(view)}", ["Arm", "Baseline", *_OUTCOME]
    return ReportTable(
        "differences", title, caption, columns, _blocks(view, found), _records(view, found)
    )


def comparisons(view: View) -> ReportTable:
    shown = found = view.comparisons
    every = list(flatten(found))
    caption = "The first's test score less the second's, in points of accuracy or in mean "
    caption += f"squared error. {tests_caption(view, every)}"
    if len(every) > _ROWS_OF_A_PAGE and any(c.family == BEST for c in every):
        shown = [[c for c in some if c.family == BEST] for some in found]
        caption += " Only the best's rivals are shown. comparisons.csv has the others."
    title, columns = "Differences between arms", ["First", "Second", *_OUTCOME]
    return ReportTable(
        "comparisons", title, caption, columns, _blocks(view, shown), _records(view, found)
    )


def _blocks(view: View, found: Sequence[Sequence[Comparison]]) -> list[tuple[str, list[Row]]]:
    under = zip(view.selection.conditions, found, strict=True)
    return [(view.settings(c.settings), [_row(view, one) for one in some]) for c, some in under]


def _row(view: View, c: Comparison) -> Row:
    pair = (marked(view.pair(point), [point]) for point in (c.first, c.second))
    corrected, alone = (estimate.times(c.first.scale) for estimate in (c.corrected, c.difference))
    if not c.is_tested:
        return [*pair, corrected, None, None, None, f"none: {c.over}", c.learned]
    p_value, p_alone = (Numeral(p_text(p), p) for p in (c.p_value, c.p_uncorrected))
    return [*pair, corrected, p_value, alone, p_alone, f"{c.observations} {c.over}", c.learned]


def _records(view: View, found: Sequence[Sequence[Comparison]]) -> list[dict[str, Cell]]:
    under = zip(view.selection.conditions, found, strict=True)
    return [_record(one, view.settings(c.settings)) for c, some in under for one in some]


def _record(comparison: Comparison, condition: str) -> dict[str, Cell]:
    return {
        "first": comparison.first.name,
        "second": comparison.second.name,
        **dict(zip(("difference", "ci_low", "ci_high"), comparison.difference, strict=True)),
        "p_value": comparison.p_value,
        "p_uncorrected": comparison.p_uncorrected,
        "family": comparison.family,
        "metric": comparison.first.metric,
        "learned": comparison.learned,
        "ci_over": comparison.over,
        "observations": comparison.observations,
        "first_tuned_on": comparison.first.tuned_on,
        "second_tuned_on": comparison.second.tuned_on,
        "condition": condition,
        "corrected_low": comparison.corrected.low,
        "corrected_high": comparison.corrected.high,
    }
