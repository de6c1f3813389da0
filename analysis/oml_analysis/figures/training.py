"""Pretraining's loss and validation score against its steps."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from oml_analysis.figures import panels
from oml_analysis.figures.render import Drawing
from oml_analysis.figures.styles import Styles
from oml_analysis.reading.study import StudyResults
from oml_analysis.scores.points import PointResults, grouped

Curve = tuple[Sequence[int], Sequence[float]]

_CURVES_PER_ARM = 12
_LARGEST_SHOWN = 1e6


def training_curves(
    study: StudyResults, selected: Sequence[PointResults], styles: Styles
) -> Iterator[Drawing]:
    losses: dict[str, list[Curve]] = {}
    validations: dict[str, list[Curve]] = {}
    for arm, ids in _shown_pretrainings(study, selected).items():
        for history in filter(None, map(study.store.read_history, ids)):
            for curves, curve in (
                (losses, (history["step"], history["loss"])),
                (validations, (history["validation_step"], history["validation_score"])),
            ):
                if curve[0]:
                    curves.setdefault(arm, []).append(curve)
    for name, quantity, curves in (
        ("training_loss", "Training loss", losses),
        ("training_validation", "Validation score", validations),
    ):
        if not curves:
            continue
        figure, axes = panels.panel_grid(len(curves))
        for panel, (arm, of_arm) in zip(axes, curves.items(), strict=True):
            _draw_curves(panel, of_arm, styles[arm]["color"])
            panels.set_title(panel, arm)
            panel.set(xlabel="Pretraining step", ylabel=quantity)
        caption = (
            "A line for each seed of the selected grid points, or of an arm without results yet. "
            "Each panel has its own scale."
        )
        if curves is validations:
            caption += " The score is an accuracy, or on sine a mean squared error."
        yield Drawing(name, f"{quantity} during pretraining", caption, figure)


def _shown_pretrainings(
    study: StudyResults, selected: Sequence[PointResults]
) -> dict[str, list[str]]:
    chosen = [run.entry for point in selected for run in point.runs]
    arms = grouped(study.entries, lambda entry: entry["pretrain"])
    arms |= grouped(chosen, lambda entry: entry["pretrain"])
    return {
        arm: list(dict.fromkeys(entry["pretraining_id"] for entry in entries))[:_CURVES_PER_ARM]
        for arm, entries in arms.items()
    }


def _draw_curves(panel: Axes, curves: Sequence[Curve], colour: str) -> None:
    for steps, values in curves:
        shown = np.minimum(np.asarray(values, dtype=np.float64), _LARGEST_SHOWN)
        marker = "o" if len(steps) < 20 else ""
        panel.plot(steps, shown, color=colour, lw=0.9, alpha=0.8, marker=marker, markersize=2.5)
    low, high = panel.dataLim.intervaly
    if 0 < 20 * low < high:
        panel.set_yscale("log")
        panels.plain_log_ticks(panel.yaxis, high / low)
    else:
        panel.yaxis.set_major_formatter("{x:g}")
    panel.grid(axis="y")
    panels.whole_ticks(panel.xaxis)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
