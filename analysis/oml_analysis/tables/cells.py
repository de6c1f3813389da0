"""What the tables share: scores as cells, rows under each condition, and parts of captions."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from oml_analysis.scores.intervals import Estimate
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.styling.names import Labelled, marked
from oml_analysis.styling.view import View
from oml_analysis.tables.formats import Blocks, Leading, Row

ARMS = ("Pretraining", "Online")
SCORES = "Accuracies (%), or in regression mean squared errors,"
BOLD = "Bold marks the best mean, and implies no test"


def by_condition(view: View, rows_of: Callable[[list[PointResults]], Iterable[Row]]) -> Blocks:
    conditions = view.selection.conditions
    return [(view.settings(c.settings), list(rows_of(c.points))) for c in conditions]


def by_point(view: View, rows: Mapping[PointResults, list[Row]]) -> Blocks:
    """Start each point's rows with its arms, and put them under each of its conditions."""
    named = {point: [[*arms(view, point), *row] for row in own] for point, own in rows.items()}
    return by_condition(view, lambda points: (row for p in points for row in named.get(p, ())))


def arms(view: View, point: PointResults) -> tuple[Labelled, Labelled]:
    pretrain, online = view.arms(point)
    return pretrain, marked(online, [point])


def score(point: PointResults, metric: str, *, bold: Collection[PointResults]) -> Estimate | None:
    if metric not in point.curves:
        return None
    estimate = point.curves[metric].at(-1).times(point.scale)
    return Leading(*estimate) if point in bold and metric == point.metric else estimate


def tuned_on(points: Sequence[PointResults]) -> str:
    """Say what tuned the points. If ways are mixed, each but validation names its points."""
    way_of = {point.name: point.tuned_on.replace("_", " ") for point in points}
    ways = grouped(way_of, way_of.__getitem__)
    return ", ".join(
        way if len(ways) == 1 or way == "validation" else f"{way} ({', '.join(names)})"
        for way, names in ways.items()
    )
