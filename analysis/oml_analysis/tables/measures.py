"""What papers report beside a score: differences between arms, forgetting, and compute."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from oml_analysis.scores.comparisons import (
    BEST,
    PAIRED,
    UNPAIRED,
    Comparison,
    compare_arms,
    testable_pairs,
)
from oml_analysis.scores.continual import measures
from oml_analysis.scores.intervals import Estimate
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.names import marked
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import Cell, Numeral, ReportTable, Row
from oml_runner.core.console.messages import duration

Record = dict[str, Cell]

_ROWS_OF_A_PAGE = 30
_NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


def comparisons(view: View) -> ReportTable:
    conditions = [condition.points for condition in view.selection.conditions]
    names = [view.settings(condition.settings) for condition in view.selection.conditions]
    found = list(zip(names, compare_arms(conditions), strict=True))
    every = [comparison for _, of_condition in found for comparison in of_condition]
    is_abridged = len(every) > _ROWS_OF_A_PAGE and any(c.family == BEST for c in every)
    caption = (
        "The first's test score less the second's, in points of accuracy or in mean squared error."
    )
    if all(math.isnan(comparison.p_value) for comparison in every):
        caption += " Nothing was tested: a test needs two seeds or more, with scores that vary."
    else:
        caption += (
            " p is from Student's t test across seeds, with Holm's correction for every pair that "
            f"could be tested, {testable_pairs(conditions):,} in all. Brackets are uncorrected "
            "95% intervals, so only p says whether arms differ. A row without p had no test."
        )
        if any(point.starts_from_fixed_weights for point in view.selected):
            caption += (
                " Where seeds share pretrained weights, a test holds for those weights alone."
            )
    if is_abridged:
        caption += " Only the best's rivals are shown. comparisons.csv has the others."

    def row(c: Comparison) -> Row:
        pair = (marked(view.pair(point), [point]) for point in (c.first, c.second))
        difference = c.difference.times(cells.scale(c.first.metric))
        p_value = Numeral("< 0.001") if c.p_value < 0.001 else c.p_value
        test = f"{c.observations} {c.over}" if c.over in (PAIRED, UNPAIRED) else f"none: {c.over}"
        return [*pair, c.learned, difference, p_value, test]

    sections = [
        (condition, rows)
        for condition, of_condition in found
        if (rows := [row(c) for c in of_condition if c.family == BEST or not is_abridged])
    ]
    return ReportTable(
        "comparisons",
        "Differences between arms",
        caption,
        ["First", "Second", "Learned", "Difference", "p", "Test"],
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
        "first_tuned_on": comparison.first.tuned_on,
        "second_tuned_on": comparison.second.tuned_on,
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
            yield [*cells.arms(view, point), int(point.learned[-1]), len(point.learned), *scaled]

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
            "tuned_on": point.tuned_on,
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
            " Forgetting and transfer are means over the tasks that end at an earlier count of "
            "evaluation.learned, since only those were scored as soon as they were learned."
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
        parameters = point.runs[0].attributes.get("encoder_parameters")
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
            "tuned_on": point.tuned_on,
            "condition": view.settings(view.selection.own_condition(point)),
        }
        counts = (None if n is None else Numeral(f"{n:,}") for n in (parameters, samples))
        times = (Numeral(duration(seconds)) for seconds in (trained, evaluated))
        rows[point] = [*cells.arms(view, point), *counts, *times, searched, device]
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
