"""The tables that follow a publication's, or set a study beside its figures."""

from collections.abc import Iterator, Sequence

from oml_analysis.reading.study import settings_text
from oml_analysis.scores import published
from oml_analysis.scores.comparisons import leaders
from oml_analysis.scores.intervals import t_estimate
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.styling.names import PROPER_NAMES, Labelled, marked
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import ReportTable, Row


def learners(view: View) -> ReportTable:
    """Make the paper's Table 2, for any study that compares learners on pretrained features."""
    shown = [point for point in view.selected if not point.is_regression]
    if len({point.learner for point in shown}) < 2 or not view.names_pretraining:
        shown = []
    arms = [view.name("pretrain", arm) for arm in dict.fromkeys(p.pretrain for p in shown)]

    def rows(points: Sequence[PointResults]) -> Iterator[Row]:
        own = filter(shown.__contains__, points)
        sizes = grouped(own, lambda point: f"{point.task_counts[-1]}×{point.classes_per_task}")
        for size, some in sizes.items():
            yield from ([size, *row] for row in _learner_rows(view, some, arms))

    caption = (
        "Test accuracy (%) at the end of a stream of tasks × classes per task, "
        f"with {cells.describe_intervals(view, shown)}. {cells.BOLD}. Rivals share a row."
    )
    if any(map(published.table_2_percent, shown)):
        caption += f" Published rows are from Table 2 of {published.PAPER.citation}."
    return ReportTable(
        "table2_learners",
        "Learners on each representation",
        caption,
        ["Stream", "Learner", "Source", *arms, "Tuned on", "Intervals over"],
        cells.by_condition(view, rows),
    )


def _learner_rows(view: View, points: Sequence[PointResults], arms: Sequence[str]) -> Iterator[Row]:
    for learner, of_learner in grouped(points, lambda point: point.learner).items():
        name = PROPER_NAMES["online"].get(learner, learner)
        # Online arms of one kind share a row, unless they would also share a cell.
        rows = {name: of_learner}
        if len({point.pretrain for point in of_learner}) < len(of_learner):
            variants = grouped(of_learner, lambda point: point.online)
            rows = {f"{name} ({label})": row for label, row in variants.items()}
        for label, row in rows.items():
            own = view.name("online", row[0].online)
            title = Labelled(label, label if own.shown == own else own.shown)
            bold = leaders(row)
            ours = {p.pretrain: cells.score(p, "test_accuracy", bold=bold) for p in row}
            notes = cells.tuned_on(row), cells.interval_units(row)
            yield [marked(title, row), "this study", *map(ours.get, arms), *notes]
            theirs = {point.pretrain: published.table_2_percent(point) for point in row}
            if any(theirs.values()):
                yield [title, published.PAPER.name, *map(theirs.get, arms), None, None]


def beside_published(view: View) -> ReportTable:
    sources: dict[published.Publication, None] = {}
    rows: dict[PointResults, list[Row]] = {}
    for point in view.selected:
        counts = point.learned.tolist()
        for series in published.matching_series(point, point.metric):
            if count := max(series.scores.keys() & counts, default=0):
                sources[series.source] = None
                row: Row = [
                    *(*cells.arms(view, point), count),
                    cells.score(point, point.metric, counts.index(count)),
                    *(cells.tuned_on([point]), cells.interval_units([point])),
                    cells.scale(point.metric) * series.scores[count],
                    f"{PROPER_NAMES['pretrain'][series.method]}, {series.source.name}",
                    series.read_off_plot,
                ]
                rows.setdefault(point, []).append(row)
    columns = [*cells.ARMS, "Learned", "This study", "Tuned on", "Intervals over"]
    return ReportTable(
        "published",
        "Beside published figures",
        "Test accuracy (%), or on sine the mean squared error, where the protocol matches. "
        "Networks, training budgets and tuning may differ. "
        f"Brackets are {cells.describe_intervals(view, list(rows))}. "
        f"Sources: {'; '.join(source.citation for source in sources)}.",
        [*columns, "Published", "Source", "Read off a plot"],
        cells.by_point(view, rows),
    )


def sparsity(view: View) -> ReportTable:
    variables = ("active_fraction", "dead_fraction")
    points = [point for point in view.representations if all(map(point.has, variables))]
    sharing = grouped(points, _representation)
    has_published = any(map(published.sparsity_percent, points))
    rows: list[Row] = []
    for (label, axes), same in sharing.items():
        point = same[0]
        ours = [t_estimate(100.0 * point.stack(name), (0, 100)) for name in variables]
        theirs = (published.sparsity_percent(point) or (None, None)) if has_published else ()
        arm = view.name("pretrain", label)
        name = Labelled(f"{arm} {axes}".rstrip(), f"{arm.shown} {axes}".rstrip())
        rows.append([marked(name, same), *ours, *theirs, cells.tuned_on(same)])
    columns = ["Pretraining", "Active (%)", "Dead (%)"]
    caption = (
        "Features that are above zero for an average input, and that never are. "
        "Where seeds differ, brackets give 95% Student's t intervals across them."
    )
    if has_published:
        columns += ["Published active (%)", "Published dead (%)"]
        caption += f" Published: {published.PAPER.citation}."
    title = "Sparsity of the representations"
    return ReportTable("sparsity", title, caption, [*columns, "Tuned on"], [("", rows)])


def _representation(point: PointResults) -> tuple[str, str]:
    online = ("online.", "evaluation.")
    axes = {axis: value for axis, value in point.axes.items() if not axis.startswith(online)}
    return point.pretrain, settings_text(axes)
