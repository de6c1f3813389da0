"""The tables of a study."""

from collections.abc import Iterator, Sequence

from oml_analysis.reading.study import settings_text
from oml_analysis.scores import published
from oml_analysis.scores.bootstrap import Estimate, bootstrap
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.scores.selection import Selection
from oml_analysis.tables.formats import Cell, ReportTable
from oml_analysis.tables.summary import describe_intervals

_LEARNER_NAMES = {
    "sgd": "Online SGD",
    "adam": "Online Adam",
    "approx_iid": "Approx IID",
    "oracle": "Oracle",
    "replay": "ER-Reservoir",
    "mer": "MER",
    "ewc": "EWC",
    "prototypes": "Prototypes",
    "lda": "LDA",
    "ridge": "Ridge",
    "gemcl": "GeMCL",
    "pglr": "PGLR",
}


def make_tables(selection: Selection) -> list[ReportTable]:
    points = selection.selected
    tables = [
        _scores(points),
        _continual(points),
        _beside_published(points),
        _sparsity(points),
        _chosen_settings(points),
    ]
    return [table for table in tables if table.rows]


def _heading(metric: str) -> str:
    return METRIC_NAMES[metric] + ("" if metric == "test_mse" else " (%)")


def _scale(metric: str) -> int:
    return 1 if metric == "test_mse" else 100


def _score(point: PointResults, metric: str, index: int = -1) -> Estimate | None:
    if metric not in point.curves:
        return None
    return Estimate(*(_scale(metric) * part for part in point.curves[metric].at(index)))


def _tuned_on(points: Sequence[PointResults]) -> str:
    return ", ".join(sorted({point.tuned_on.replace("_", " ") for point in points}))


def _scores(points: Sequence[PointResults]) -> ReportTable:
    metrics = [metric for metric in METRIC_NAMES if any(metric in p.curves for p in points)]
    rows: list[list[Cell]] = [
        [
            *(point.pretrain, point.online, int(point.learned[-1])),
            *(_score(point, metric) for metric in metrics),
            *(len(point.runs), point.streams, int(point.diverged[-1]), _tuned_on([point])),
        ]
        for point in points
    ]
    columns = ["Pretraining", "Online", "Learned", *map(_heading, metrics)]
    return ReportTable(
        "scores",
        "Final scores",
        f"Each pair's selected grid point at its last count, with {describe_intervals(points)}.",
        [*columns, "Seeds", "Streams", "Diverged", "Tuned on"],
        rows,
    )


def _continual(selected: Sequence[PointResults]) -> ReportTable:
    """The paper's Table 2, for any study that compares online learners on images."""
    points = [point for point in selected if not point.is_regression]
    arms = list(dict.fromkeys(point.pretrain for point in points))
    rows: list[list[Cell]] = []
    if len({point.learner for point in points}) > 1:
        for protocol, of_protocol in grouped(points, _protocol).items():
            rows += [[protocol, *row] for row in _learner_rows(of_protocol, arms)]
    caption = (
        "Test accuracy (%) at the end of a stream of tasks × classes per task, "
        f"with {describe_intervals(points)}."
    )
    if any(map(published.table_2_percent, points)):
        caption += f" Published rows are from Table 2 of {published.PAPER.citation}."
    columns = ["Stream", "Learner", "Source", *arms, "Tuned on"]
    return ReportTable("table2_learners", "Learners on each representation", caption, columns, rows)


def _protocol(point: PointResults) -> str:
    tasks = -(-int(point.learned[-1]) // point.classes_per_task)
    return f"{tasks}×{point.classes_per_task}"


def _learner_rows(points: Sequence[PointResults], arms: Sequence[str]) -> Iterator[list[Cell]]:
    for learner, of_learner in grouped(points, lambda point: point.learner).items():
        name = _LEARNER_NAMES.get(learner, learner)
        # Online arms of one kind share a row, unless they would also share a cell.
        rows = {name: of_learner}
        if len({point.pretrain for point in of_learner}) < len(of_learner):
            variants = grouped(of_learner, lambda point: point.online)
            rows = {f"{name} ({label})": row for label, row in variants.items()}
        for title, row in rows.items():
            ours = {point.pretrain: _score(point, "test_accuracy") for point in row}
            yield [title, "this study", *map(ours.get, arms), _tuned_on(row)]
            theirs = {point.pretrain: published.table_2_percent(point) for point in row}
            if any(theirs.values()):
                yield [title, published.PAPER.name, *map(theirs.get, arms), None]


def _beside_published(points: Sequence[PointResults]) -> ReportTable:
    rows: list[list[Cell]] = []
    sources: dict[published.Publication, None] = {}
    for point in points:
        counts = point.learned.tolist()
        for series in published.matching_series(point, point.metric):
            if shared := series.scores.keys() & counts:
                count = max(shared)
                sources[series.source] = None
                method = published.METHOD_NAMES[series.method]
                ours = _score(point, point.metric, counts.index(count))
                theirs = _scale(point.metric) * series.scores[count]
                source = f"{method}, {series.source.name}"
                row = [count, ours, _tuned_on([point]), theirs, source, series.read_off_plot]
                rows.append([point.pretrain, point.online, *row])
    columns = ["Pretraining", "Online", "Learned", "This study", "Tuned on"]
    return ReportTable(
        "published",
        "Beside published figures",
        "Test accuracy (%), or on sine the mean squared error, where the protocol matches. "
        "Networks, training budgets and tuning may differ. "
        f"Sources: {'; '.join(source.citation for source in sources)}.",
        [*columns, "Published", "Source", "Read off a plot"],
        rows,
    )


def _sparsity(selected: Sequence[PointResults]) -> ReportTable:
    variables = ("active_fraction", "dead_fraction")
    points = [point for point in selected if all(map(point.has, variables))]
    distinct = [same[0] for same in grouped(points, _representation).values()]
    has_published = any(map(published.sparsity_percent, distinct))
    rows: list[list[Cell]] = []
    for point in distinct:
        ours = [bootstrap(100.0 * point.stack(name)[:, None]).at(0) for name in variables]
        theirs = (published.sparsity_percent(point) or (None, None)) if has_published else ()
        rows.append([" ".join(_representation(point)).rstrip(), *ours, *theirs])
    columns = ["Pretraining", "Active (%)", "Dead (%)"]
    caption = (
        "Features that are above zero for an average input, and that never are. "
        "With several seeds, brackets give 95% bootstrap intervals across them."
    )
    if has_published:
        columns += ["Published active (%)", "Published dead (%)"]
        caption += f" Published: {published.PAPER.citation}."
    return ReportTable("sparsity", "Sparsity of the representations", caption, columns, rows)


def _representation(point: PointResults) -> tuple[str, str]:
    online = ("online.", "evaluation.")
    axes = {axis: value for axis, value in point.axes.items() if not axis.startswith(online)}
    return point.pretrain, settings_text(axes)


def _chosen_settings(points: Sequence[PointResults]) -> ReportTable:
    searched = list(dict.fromkeys(name for point in points for name in point.candidates))

    def chosen(point: PointResults, name: str) -> str | None:
        if name not in point.candidates:
            return None
        values = point.candidates[name][point.stack("chosen")[:, -1]]
        return ", ".join(f"{value:g}" for value in sorted(set(values)))

    rows: list[list[Cell]] = [
        [
            *(point.pretrain, point.online, settings_text(point.axes)),
            *(chosen(point, name) for name in searched),
            *(_scale(point.metric) * point.tuning_score, _tuned_on([point])),
        ]
        for point in points
    ]
    return ReportTable(
        "chosen_settings",
        "Chosen settings",
        "What tuning chose at the last count. Each seed chooses its own rate. "
        "The tuning score is an accuracy (%), or on sine a mean squared error.",
        ["Pretraining", "Online", "Grid point", *searched, "Tuning score", "Tuned on"],
        rows,
    )
