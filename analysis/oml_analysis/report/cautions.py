"""What a reader should know before trusting a study's numbers."""

from collections.abc import Iterator

import numpy as np

from oml_analysis.reading.study import StudyResults, run_name, settings_text
from oml_analysis.scores.points import PointResults
from oml_analysis.scores.selection import Selection
from oml_analysis.tables.formats import Cell, ReportTable
from oml_runner.errors import DamagedFileError


def cautions(study: StudyResults, selection: Selection) -> Iterator[str]:
    if any(point.config.get("smoke") for point in selection.points):
        yield "This is a smoke run. Its budgets are cut, so its scores say nothing of the methods."
    if study.unfinished:
        yield (
            f"{len(study.unfinished):,} of {len(study.entries):,} runs have no usable result. "
            "Their arms' scores and selected grid points are provisional."
        )
    for pretraining_id in dict.fromkeys(entry["pretraining_id"] for entry in study.entries):
        try:
            study.history(pretraining_id)
        except DamagedFileError as error:
            yield f"{error} Its training curve is left out. Run its spec again."
    for tuned_on, consequence in (
        ("test_images", "Test images chose the settings, which flatters the scores"),
        ("train_images", "The test tasks' training images chose the settings"),
        ("held_out_images", "Training images of the test tasks were held out to choose settings"),
    ):
        if names := dict.fromkeys(p.name for p in selection.points if p.tuned_on == tuned_on):
            yield f"{consequence}, in: {', '.join(names)}."
    for point in selection.selected:
        condition = settings_text(selection.own_condition(point))
        name = f"{point.name} {condition}".rstrip()
        if diverged := point.diverged.max():
            worst = "an infinite error" if point.is_regression else "an accuracy of 0"
            yield (
                f"{name}: up to {diverged} of {point.streams} streams diverged. "
                f"Each counts with {worst}."
            )
        yield from (f"{name}: {caution}" for caution in _edge_cautions(point))


def _edge_cautions(point: PointResults) -> Iterator[str]:
    for name in point.candidates:
        tried, used = point.tried(name), point.chosen(name)
        # With two values one is always at an edge. That is only worth saying of the rate.
        if len(set(tried[0])) < (2 if name == "lr" else 3):
            continue
        bounds = point.config["evaluation"].get("widen", {}).get(name)
        for side, (edge, extreme) in enumerate((("smallest", np.min), ("largest", np.max))):
            at_edge = used == np.array([[extreme(values)] for values in tried])
            if bounds:  # Short of its bound, a search stops only where the score is level.
                at_edge &= used >= bounds[1] if side else used <= bounds[0]
            if counts := point.learned[at_edge.any(axis=0)].tolist():
                everywhere = len(counts) == len(point.learned)
                where = "" if everywhere else f" at {', '.join(map(str, counts))} learned"
                yield (
                    f"the best {name}{where} is {extreme(used[at_edge]):g}, the {edge} tried. "
                    + (
                        f"That is the bound in evaluation.widen.{name}."
                        if bounds
                        else f"Widen {name}_candidates past this edge, or set evaluation.widen."
                    )
                )


def troubled_runs(study: StudyResults) -> ReportTable:
    """Every run that has no result, or whose streams diverged. The gravest come first."""
    rows: list[list[Cell]] = [
        [run_name(run.entry), run.state, run.detail, run.entry["id"]] for run in study.unfinished
    ]
    for run in study.runs:
        if count := np.count_nonzero(run.arrays["diverged"], axis=1).max():
            detail = f"Up to {count} of {run.arrays['diverged'].shape[1]} streams."
            rows.append([run_name(run.entry), "diverged", detail, run.entry["id"]])
    order = ["failed", "damaged", "newer format", "diverged", "stopped", "running", "missing"]
    return ReportTable(
        "troubled_runs",
        "Missing, failed and diverged runs",
        "Running the spec again makes the missing, stopped, failed and damaged ones.",
        ["Run", "State", "Detail", "Id"],
        [("", sorted(rows, key=lambda row: order.index(str(row[1]))))],
    )
