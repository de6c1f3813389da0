"""The tables that follow a publication's, or set a study beside its figures."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from oml_analysis.reading.study import AFTER_PRETRAINING, settings_text
from oml_analysis.scores import published
from oml_analysis.scores.comparisons import leaders
from oml_analysis.scores.intervals import t_estimate
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.styling.names import PROPER_NAMES, Labelled, interval_units, marked
from oml_analysis.styling.view import View
from oml_analysis.tables import cells
from oml_analysis.tables.formats import Hundredths, ReportTable, Row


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

    caption = "Test accuracy (%) at the end of a stream of tasks × classes per task, "
    caption += f"with {view.intervals(shown)}. {cells.BOLD}. Rivals share a row."
    if any(map(published.table_2_percent, shown)):
        caption += f" Published rows are from Table 2 of {published.PAPER.citation}."
    title, blocks = "Learners on each representation", cells.by_condition(view, rows)
    columns = ["Stream", "Learner", "Source", *arms, "Tuned on", "Intervals over"]
    return ReportTable("table2_learners", title, caption, columns, blocks)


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
            notes = cells.tuned_on(row), interval_units(row)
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
                ours = point.curves[point.metric].at(counts.index(count)).times(point.scale)
                notes = cells.tuned_on([point]), interval_units([point])
                source = f"{PROPER_NAMES['pretrain'][series.method]}, {series.source.name}"
                theirs = point.scale * series.scores[count], source, series.read_off_plot
                rows.setdefault(point, []).append([count, ours, *notes, *theirs])
    caption = (
        "Test accuracy (%), or on sine the mean squared error, where the protocol matches. "
        "Networks, training budgets and tuning may differ. "
        f"Brackets are {view.intervals(list(rows))}. "
        f"Sources: {published.citations(sources)}."
    )
    columns = [*cells.ARMS, "Learned", "This study", "Tuned on", "Intervals over"]
    columns += ["Published", "Source", "Read off a plot"]
    blocks = cells.by_point(view, rows)
    return ReportTable("published", "Beside published figures", caption, columns, blocks)


def beside_published_finals(view: View) -> ReportTable:
    matches = {point: score for point in view.selected if (score := published.final_score(point))}

    def row(point: PointResults, theirs: published.FinalScore) -> Row:
        scores = (100 * point.observations(point.stack(point.metric)[:, -1])).tolist()
        ours = Hundredths(fmean(scores)), Hundredths(stdev(scores)) if len(scores) > 1 else None
        others = map(Hundredths, (theirs.mean, theirs.deviation, ours[0] - theirs.mean))
        notes = theirs.source.name, len(scores), interval_units([point]), cells.tuned_on([point])
        return [*ours, *others, *notes]

    caption = (
        "Final test accuracy (%) on MNIST where the protocol matches, as a mean and a standard "
        "deviation (SD). The difference is this study's mean less the published one, which is "
        "over ten runs. Optimisers, batches and tuning may differ. "
        f"Sources: {published.citations(score.source for score in matches.values())}."
    )
    columns = [*cells.ARMS, "This study", "SD", "Published", "Published SD", "Difference"]
    columns += ["Source", "Repeats", "SD over", "Tuned on"]
    blocks = cells.by_point(view, {point: [row(point, score)] for point, score in matches.items()})
    return ReportTable("published_finals", "Beside published tables", caption, columns, blocks)


def sparsity(view: View) -> ReportTable:
    variables = ("active_fraction", "dead_fraction")
    points = [point for point in view.representations if all(map(point.has, variables))]
    has_published = any(map(published.sparsity_percent, points))
    rows: list[Row] = []
    for (label, axes), same in grouped(points, _representation).items():
        point = same[0]
        ours = [t_estimate(100.0 * point.stack(name), (0, 100)) for name in variables]
        theirs = (published.sparsity_percent(point) or (None, None)) if has_published else ()
        arm = view.name("pretrain", label)
        name = Labelled(f"{arm} {axes}".rstrip(), f"{arm.shown} {axes}".rstrip())
        rows.append([marked(name, same), *ours, *theirs, cells.tuned_on(same)])
    columns = ["Pretraining", "Active (%)", "Dead (%)"]
    caption = "Features that are above zero for an average input, and that never are. "
    caption += "Where seeds differ, brackets give 95% Student's t intervals across them."
    if has_published:
        columns += ["Published active (%)", "Published dead (%)"]
        caption += f" Published: {published.PAPER.citation}."
    title = "Sparsity of the representations"
    return ReportTable("sparsity", title, caption, [*columns, "Tuned on"], [("", rows)])


def _representation(point: PointResults) -> tuple[str, str]:
    axes = {k: v for k, v in point.axes.items() if not k.startswith(AFTER_PRETRAINING)}
    return point.pretrain, settings_text(axes)
