"""What the tables share: scores as cells, a section for each condition, and parts of captions."""

from collections.abc import Callable, Collection, Iterable, Sequence

from oml_analysis.scores.intervals import Estimate
from oml_analysis.scores.points import METRIC_NAMES, PointResults, grouped
from oml_analysis.styling.names import Labelled, marked
from oml_analysis.styling.view import View
from oml_analysis.tables.formats import Leading, Row

BOLD = "Bold marks the best mean, and implies no test"
ONE_SEED = "which hold for that seed's weights alone and can't tell methods apart"
SHARED_WEIGHTS = "which leaves out the variation between pretrainings"

_NAMED = 6


def by_condition(
    view: View, rows_of: Callable[[Sequence[PointResults]], Iterable[Row]]
) -> list[tuple[str, list[Row]]]:
    sections = [
        (view.settings(c.settings), list(rows_of(c.points))) for c in view.selection.conditions
    ]
    return [(heading, rows) for heading, rows in sections if rows]


def arms(view: View, point: PointResults) -> tuple[Labelled, Labelled]:
    pretrain, online = view.arms(point)
    return pretrain, marked(online, [point])


def scale(metric: str) -> int:
    """Accuracies are shown in percent."""
    return 1 if metric == "test_mse" else 100


def heading(metric: str) -> str:
    return METRIC_NAMES[metric] + ("" if metric == "test_mse" else " (%)")


def score(
    point: PointResults, metric: str, index: int = -1, bold: Collection[PointResults] = ()
) -> Estimate | None:
    if metric not in point.curves:
        return None
    estimate = point.curves[metric].at(index).times(scale(metric))
    return Leading(*estimate) if point in bold and metric == point.metric else estimate


def tuned_on(points: Sequence[PointResults]) -> str:
    """In a row that mixes several ways, each way but validation names its points."""
    ways = grouped(points, lambda point: point.tuned_on.replace("_", " "))
    return ", ".join(
        way if len(ways) == 1 or way == "validation" else f"{way} ({_names(some)})"
        for way, some in ways.items()
    )


def _names(points: Sequence[PointResults]) -> str:
    return ", ".join(point.name for point in points)


def interval_units(points: Sequence[PointResults]) -> str:
    units = {"seeds" if len(point.runs) > 1 else "one seed's streams" for point in points}
    return " or ".join(sorted(units, reverse=True))


def describe_intervals(view: View, points: Sequence[PointResults]) -> str:
    """The end of a caption that says what the intervals cover, and what they leave out."""
    single = [point for point in points if point.interval_unit == "streams"]
    if len(single) == len(points):
        return f"95% Student's t intervals across the streams of one seed, {ONE_SEED}"
    text = "95% Student's t intervals across seeds"
    if single:
        text += f". Those of {_listed(view, single)} are across the streams of one seed, {ONE_SEED}"
    if fixed := [point for point in points if point.starts_from_fixed_weights]:
        which = "All seeds" if len(fixed) == len(points) else f"The seeds of {_listed(view, fixed)}"
        text += f". {which} start from the same pretrained weights, {SHARED_WEIGHTS}"
    return text


def _listed(view: View, points: Sequence[PointResults]) -> str:
    names = list(dict.fromkeys(view.pair(point).shown for point in points))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
