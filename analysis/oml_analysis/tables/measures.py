"""What papers report beside a score: forgetting, the accuracy matrix, and compute."""

import math
from dataclasses import replace
from statistics import fmean

from oml_analysis.scores.continual import measures
from oml_analysis.scores.intervals import Estimate, mean
from oml_analysis.scores.points import PointResults
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import Cell, Hundredths, Numeral, ReportTable, Row
from oml_runner.core.console.messages import duration

Record = dict[str, Cell]

_TASKS_OF_A_PAGE = 20
_NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)
_SUFFIXES = ("", "_ci_low", "_ci_high")
_MEASURES = ["average_accuracy", "incremental_accuracy", "forgetting", "backward_transfer"]
_MEASURES += ["average_error", "incremental_error"]
_ANYTIME = ("anytime_accuracy", "anytime_error")
_COSTS = ("learner_parameters", "state_bytes", "online_samples")


def continual(view: View) -> ReportTable:
    found = {point: measures(point) for point in view.selected if point.has("forgetting")}
    anytime = [name for name in _ANYTIME if any(name in own for own in found.values())]

    def row(point: PointResults) -> Row:
        scaled: list[Cell] = [measure.times(point.scale) for measure in found[point].values()]
        missing = [None] * bool(anytime and not point.has("anytime_score"))
        return [int(point.learned[-1]), len(point.learned), *scaled, *missing]

    def record(point: PointResults) -> Record:
        parts = {
            name + suffix: part
            for name in _MEASURES + anytime
            for suffix, part in zip(_SUFFIXES, found[point].get(name, _NO_ESTIMATE), strict=True)
        }
        counts = {"learned": int(point.learned[-1]), "tasks": point.task_counts[-1]}
        counts["times_scored"] = len(point.learned)
        return _record(view, point, **parts, **counts, ci_over=point.interval_unit)

    whose = "those of the average and the anytime score" if anytime else "the average's"
    caption = f"{cells.SCORES} along the longest stream. Of the brackets, {whose} are "
    caption += f"{view.intervals(list(found))}. Any others are across seeds."
    if any(len(point.learned) < point.task_counts[-1] for point in found):
        caption += (
            " Forgetting and transfer are means over the tasks that end at an earlier count of "
            "evaluation.learned, since only those were scored as soon as they were learned."
        )
    columns = [*cells.ARMS, "Learned", "Times scored", "Average", "Incremental"]
    columns += ["Forgetting", "Backward transfer", *["Anytime"] * bool(anytime)]
    blocks = cells.by_point(view, {point: [row(point)] for point in found})
    records = list(map(record, found))
    return ReportTable("continual", "Forgetting and transfer", caption, columns, blocks, records)


def accuracy_matrix(view: View) -> ReportTable:
    points = [point for point in view.selected if point.has("forgetting")]
    ends = sorted({end for point in points for end in point.task_counts})
    tasks = shown = list(range(1, max(ends, default=0) + 1))
    caption = f"{cells.SCORES} on each task after learning each, as means over streams and seeds."
    if len(tasks) > _TASKS_OF_A_PAGE:
        shown = ends[:: -math.ceil(len(ends) / _TASKS_OF_A_PAGE)][::-1]
        caption += " Only some tasks are shown. accuracy_matrix.csv has all."
    rows: dict[PointResults, list[Row]] = {point: [] for point in points}
    records = []
    for point in points:
        matrix = mean(point.stack("forgetting"), axis=0).tolist()
        for end, scores in zip(point.task_counts, matrix, strict=True):
            if math.isnan(scores[0]):  # A learner that shuffles is scored only at the end.
                continue
            scores += [math.nan] * (len(tasks) - len(scores))
            of_tasks = {f"task_{task}": scores[task - 1] for task in tasks}
            records.append(_record(view, point, metric=point.metric, after_task=end, **of_tasks))
            if end in shown:
                cell = float if point.is_regression else Hundredths
                rows[point].append([end, *(cell(point.scale * scores[task - 1]) for task in shown)])
    columns = [*cells.ARMS, "After task", *(f"Task {task}" for task in shown)]
    title = "Error matrix" if all(point.is_regression for point in points) else "Accuracy matrix"
    blocks = cells.by_point(view, rows)
    table = ReportTable("accuracy_matrix", title, caption, columns, blocks, records)
    # Errors span decades, so only the figure's logarithmic scale can colour them.
    is_shaded = not any(point.is_regression for point in points)
    return replace(table, shaded=columns[len(cells.ARMS) + 1 :] if is_shaded else ())


def compute(view: View) -> ReportTable:
    def total(point: PointResults, *attributes: str) -> float:
        return fmean(sum(float(r.attributes.get(n, 0)) for n in attributes) for r in point.runs)

    records: list[Record] = []
    rows: dict[PointResults, list[Row]] = {}
    for point, searched in view.selection.rivals.items():
        counts = {
            "parameters": point.runs[0].attributes.get("encoder_parameters"),
            "samples_seen": round(total(point, "images_seen", "start_samples")),
        }
        seconds = {
            "pretraining_seconds": total(point, "pretraining_seconds", "start_seconds"),
            "evaluation_seconds": total(point, "wall_seconds"),
        }
        device = ", ".join(sorted({str(run.attributes.get("device", "")) for run in point.runs}))
        costs = {name: point.cost(name) for name in _COSTS}
        record = _record(view, point, **counts, **seconds, device=device, grid_points=searched)
        records.append(record | costs)
        amounts = (*counts.values(), *costs.values())
        numbers = (None if n is None else Numeral(f"{n:,}", float(n)) for n in amounts)
        times = (Numeral(duration(time), time) for time in seconds.values())
        rows[point] = [[*numbers, *times, searched, device]]
    caption = "For one seed of the selected grid point. The learner's parameters, its state and "
    caption += "its online samples are those of one stream, with any buffer and any replay. "
    caption += "Evaluation time includes any tuning."
    if view.has_pretraining:
        caption += " The samples and time of pretraining include any arm that it starts from. "
        caption += "An encoder's first evaluation also computes the features that all share."
    columns = [*cells.ARMS, "Encoder parameters", "Samples", "Learner parameters", "State (bytes)"]
    columns += ["Online samples", "Pretraining time", "Evaluation time", "Grid points", "Device"]
    return ReportTable("compute", "Compute", caption, columns, cells.by_point(view, rows), records)


def _record(view: View, point: PointResults, **values: Cell) -> Record:
    arms: Record = {"pretrain": point.pretrain, "online": point.online}
    return arms | values | {"tuned_on": point.tuned_on, "condition": view.condition(point)}
