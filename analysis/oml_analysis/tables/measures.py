"""What papers report beside a score: differences between arms, forgetting, and compute."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from oml_analysis.scores.comparisons import BEST, REPEATS, Comparison, all_comparisons
from oml_analysis.scores.continual import measures
from oml_analysis.scores.intervals import Estimate
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import Cell, Numeral, ReportTable, Row
from oml_runner.console.messages import duration

Record = dict[str, Cell]

_ROWS_OF_A_PAGE = 30
_NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


def comparisons(view: View) -> ReportTable:
    found = [
        (view.settings(c.settings), all_comparisons(c.points)) for c in view.selection.conditions
    ]
    every = [comparison for _, of_condition in found for comparison in of_condition]
    is_abridged = len(every) > _ROWS_OF_A_PAGE and any(c.family == BEST for c in every)
    caption = (
        "The first's test score less the second's, in points of accuracy or in mean squared error. "
        "Brackets are 95% Student's t intervals of each difference on its own, and p has Holm's "
        "correction within its family: the best's rivals, or the other pairs that share an arm."
    )
    if any(comparison.over == "streams" for comparison in every):
        caption += f" A test over streams has one seed, {cells.ONE_PRETRAINING}."
    if any(point.starts_from_fixed_weights for point in view.selected):
        caption += f" Some seeds share pretrained weights, {cells.ONE_PRETRAINING}."
    if any(comparison.over == REPEATS for comparison in every):
        caption += " Arms that score the same every time get no test."
    if is_abridged:
        caption += " Only the best's rivals are shown. comparisons.csv has the others."

    def row(c: Comparison) -> Row:
        difference = c.difference.times(cells.scale(c.first.metric))
        p_value = Numeral("< 0.001") if c.p_value < 0.001 else c.p_value
        over = f"{c.observations} {c.over}"
        return [view.pair(c.first), view.pair(c.second), c.learned, difference, p_value, over]

    sections = [
        (condition, rows)
        for condition, of_condition in found
        if (rows := [row(c) for c in of_condition if c.family == BEST or not is_abridged])
    ]
    return ReportTable(
        "comparisons",
        "Differences between arms",
        caption,
        ["First", "Second", "Learned", "Difference", "p", "Over"],
        sections,
        [_comparison_record(c, condition) for condition, some in found for c in some],
    )


def _comparison_record(comparison: Comparison, condition: str) -> Record:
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
        "condition": condition,
    }


def continual(view: View) -> ReportTable:
    found = {
        point: measures(point)
        for point in view.selected
        if point.has("forgetting") and point.has("final_task_score")
    }

    def rows(points: Sequence[PointResults]) -> Iterator[Row]:
        for point in filter(found.__contains__, points):
            scaled = (measure.times(cells.scale(point.metric)) for measure in found[point])
            yield [*view.arms(point), int(point.learned[-1]), len(point.learned), *scaled]

    def record(point: PointResults) -> Record:
        average, incremental, forgetting, transfer = found[point]
        scores, unused = (average, incremental), (_NO_ESTIMATE, _NO_ESTIMATE)
        accuracies, errors = (unused, scores) if point.is_regression else (scores, unused)
        estimates = {
            "average_accuracy": accuracies[0],
            "incremental_accuracy": accuracies[1],
            "forgetting": forgetting,
            "backward_transfer": transfer,
            "average_error": errors[0],
            "incremental_error": errors[1],
        }
        return {
            "pretrain": point.pretrain,
            "online": point.online,
            **{
                name + suffix: part
                for name, estimate in estimates.items()
                for suffix, part in zip(("", "_ci_low", "_ci_high"), estimate, strict=True)
            },
            "learned": int(point.learned[-1]),
            "tasks": _tasks(point),
            "times_scored": len(point.learned),
            "ci_over": point.interval_unit,
            "condition": view.settings(view.selection.own_condition(point)),
        }

    caption = (
        "Accuracies (%), or on sine mean squared errors, along the longest stream. "
        f"Brackets are {cells.describe_intervals(view, list(found))}."
    )
    if any(len(point.runs) == 1 for point in found):
        caption += " With one seed only the average has an interval."
    if any(len(point.learned) < _tasks(point) for point in found):
        caption += (
            " Tasks were scored at the counts in evaluation.learned, not after each one, "
            "so what a task lost before its first score isn't counted."
        )
    columns = ["Average", "Incremental", "Forgetting", "Backward transfer"]
    return ReportTable(
        "continual",
        "Forgetting and transfer",
        caption,
        ["Pretraining", "Online", "Learned", "Times scored", *columns],
        cells.by_condition(view, rows),
        list(map(record, found)),
    )


def _tasks(point: PointResults) -> int:
    return int(point.learned[-1]) // point.classes_per_task


def compute(view: View) -> ReportTable:
    def total(point: PointResults, *attributes: str) -> float:
        of_seeds = ([float(r.attributes.get(name, 0)) for name in attributes] for r in point.runs)
        return fmean(map(sum, of_seeds))

    records: dict[PointResults, Record] = {}
    rows: dict[PointResults, Row] = {}
    for point in view.selected:
        parameters = view.study.encoder_parameters(point.runs[0])
        samples = round(total(point, "images_seen", "start_samples"))
        trained = total(point, "pretraining_seconds", "start_seconds")
        evaluated = total(point, "wall_seconds")
        device = ", ".join(sorted({str(run.attributes.get("device", "")) for run in point.runs}))
        searched = view.selection.rivals[point]
        records[point] = {
            "pretrain": point.pretrain,
            "online": point.online,
            "parameters": parameters,
            "samples_seen": samples,
            "pretraining_seconds": trained,
            "evaluation_seconds": evaluated,
            "device": device,
            "grid_points": searched,
            "condition": view.settings(view.selection.own_condition(point)),
        }
        counts = (None if n is None else Numeral(f"{n:,}") for n in (parameters, samples))
        times = (Numeral(duration(seconds)) for seconds in (trained, evaluated))
        rows[point] = [*view.arms(point), *counts, *times, searched, device]
    columns = ["Parameters", "Samples", "Pretraining time", "Evaluation time", "Grid points"]
    return ReportTable(
        "compute",
        "Compute",
        "For one seed of the selected grid point: the encoder's parameters, and the samples and "
        "time of its pretraining, with those of any arm that it starts from. "
        "Evaluation includes its tuning, and an encoder's first also the features that all share.",
        ["Pretraining", "Online", *columns, "Device"],
        cells.by_condition(view, lambda points: (rows[point] for point in points)),
        list(records.values()),
    )
