"""The words about tests that the answer, the figures and the tables share."""

from collections.abc import Sequence

from more_itertools import flatten

from oml_analysis.scores.comparisons import Comparison
from oml_analysis.scores.intervals import RISK
from oml_analysis.styling.view import View


def p_text(p_value: float) -> str:
    """Write a p-value, and never round it up to the threshold that it is below."""
    if p_value < 0.001:
        return "< 0.001"
    return f"{min(p_value, RISK - 0.001) if p_value < RISK else p_value:.3f}"


def p_statement(p_value: float) -> str:
    return f"p = {p_text(p_value)}".replace("= <", "<")


def baseline_name(view: View) -> str:
    """Name the baseline's arm or arms. A lone pretraining arm may go without saying."""
    pretrain, online = view.baseline or (None, None)
    names = [view.name("pretrain", pretrain).shown] if pretrain and view.names_pretraining else []
    return " / ".join([*names, *([view.name("online", online).shown] if online else [])])


def baseline_caption(view: View) -> str:
    pretrain, online = view.baseline or (None, None)
    text = f"Each test score less that of {baseline_name(view)}"
    if not online:
        text += " with the same online arm"
    elif not pretrain and view.names_pretraining:
        text += " on the same pretraining arm"
    text += ", in points of accuracy or in mean squared error, at the last count that both have."
    compared = {point for c in flatten(view.differences) for point in (c.first, c.second)}
    if others := [point for point in view.selected if point not in compared]:
        text += f" Without a counterpart under some condition: {view.listed(others)}."
    return text


def tests_caption(view: View, comparisons: Sequence[Comparison]) -> str:
    """Say how these pairs were tested, and what their intervals cover."""
    if not (tested := [c for c in comparisons if c.is_tested]):
        return "Nothing was tested: that needs two seeds or independent streams that differ."
    units = sorted({c.over for c in tested})
    text = (
        f"p is from Student's t test across {' or '.join(units)}, with Holm's correction for "
        f"every pair that could be tested, {view.tests:,} in all. A corrected interval is at the "
        f"level where that correction stops, {100 * tested[0].corrected_level:.6g}%, so it leaves "
        "out 0 exactly if p < 0.05. An uncorrected 95% interval goes with the uncorrected p, and "
        "holds only for a pair that was picked before the scores were seen."
    )
    if any("streams" in unit for unit in units):
        text += " A test across streams holds for the settings that the runs used."
    if any(point.starts_from_fixed_weights for point in view.selected):
        text += " Where seeds share pretrained weights, a test holds for those alone."
    return text
