"""What a reader should know before trusting a study's numbers."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from oml_analysis.reading.private_paths import public_message
from oml_analysis.reading.study import StudyResults, run_name, settings_text
from oml_analysis.scores.points import PointResults
from oml_analysis.scores.selection import Selection
from oml_analysis.styling.view import View
from oml_analysis.tables.formats import ReportTable
from oml_runner.core.errors import DamagedFileError

# Tuning scores that are this close count as level: 0.1 points of accuracy, or 1% of an error.
_LEVEL_ACCURACY = 0.001
_LEVEL_ERROR_SHARE = 0.01


def baseline_cautions(view: View) -> Iterator[str]:
    if view.style.baseline is not None and not any(view.differences):
        yield (
            f"No differences from the baseline {view.style.baseline} are shown. "
            "That needs a result of it and of another arm, under one condition."
        )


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
            yield public_message(f"{error} Its training curve is left out. Run its spec again.")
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
        for caution in (*_divergence_cautions(point), *_edge_cautions(point)):
            yield f"{name}: {caution}"


def _divergence_cautions(point: PointResults) -> Iterator[str]:
    worst = "an infinite error" if point.is_regression else "an accuracy of 0"
    if (diverged := point.diverged.max()) == point.streams:
        yield f"all {diverged} streams diverged, and count with {worst}. {_remedy(point)}"
    elif diverged:
        yield f"up to {diverged} of {point.streams} streams diverged. Each counts with {worst}."


def _remedy(point: PointResults) -> str:
    arm, key = f"pretrain.{point.pretrain}", f"online.{point.online}"
    if point.has("mean_activation") and not np.isfinite(point.stack("mean_activation")).all():
        cause = f"Lower {arm}.lr" if "lr" in point.config["pretrain"] else "Check model.encoder"
        return f"The encoder's features aren't finite. {cause}."
    if "lr" in point.candidates:
        smallest = min(tried.min() for tried in point.tried("lr"))
        return f"Give {key}.lr_candidates smaller rates. The smallest tried was {smallest:g}."
    keys = [f"{key}.{name}_candidates" for name in point.candidates]
    return f"Change {' or '.join(keys)}." if keys else f"Check {key}.kind and its settings."


def _edge_cautions(point: PointResults) -> Iterator[str]:
    protocol, counts = point.protocol, point.learned.tolist()
    rows = range(len(counts))[0 if protocol["rate_per_count"] else -1 :]
    for name, (edge, pick) in product(point.candidates, {"smallest": min, "largest": max}.items()):
        # With two values one is always at an edge. That is only worth saying of the rate.
        if len(set(point.tried(name)[0])) < (2 if name == "lr" else 3):
            continue
        rising = {}
        for row, run in product(rows, point.runs):
            merits = point.tuning_merits(run, row, name)
            at_edge = merits.pop(value := pick(merits))
            margin = -_LEVEL_ERROR_SHARE * at_edge if point.is_regression else _LEVEL_ACCURACY
            # A setting of 0 is switched off, and has nothing beyond it.
            if value and at_edge - max(merits.values()) > margin:
                rising[counts[row]] = value
        if rising:
            where = "" if len(rising) == len(rows) else f" at {', '.join(map(str, rising))} learned"
            remedy = f"Extend online.{point.online}.{name}_candidates past it."
            if (value := pick(rising.values())) in protocol["widen"].get(name, ()):
                remedy = f"That is the bound in evaluation.widen.{name}."
            yield f"the best {name}{where} is {value:g}, the {edge} tried. {remedy}"


def troubled_runs(study: StudyResults) -> ReportTable:
    """List every run that has no result, or whose streams diverged. The gravest come first."""
    rows = [[run_name(r.entry), r.state, r.detail, r.entry["id"]] for r in study.unfinished]
    for run in study.runs:
        if count := np.count_nonzero(run.arrays["diverged"], axis=1).max():
            detail = f"Up to {count} of {run.arrays['diverged'].shape[1]} streams."
            rows.append([run_name(run.entry), "diverged", detail, run.entry["id"]])
    order = ["failed", "damaged", "newer format", "diverged", "stopped", "running", "missing"]
    rows.sort(key=lambda row: order.index(row[1]))
    title, columns = "Missing, failed and diverged runs", ["Run", "State", "Detail", "Id"]
    caption = "Running the spec again makes the missing, stopped, failed and damaged ones."
    return ReportTable("troubled_runs", title, caption, columns, [("", rows)])
