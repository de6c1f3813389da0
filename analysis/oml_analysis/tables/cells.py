"""What the tables share: scores as cells, a section for each condition, and parts of captions."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from oml_analysis.scores.intervals import Estimate
from oml_analysis.scores.points import PointResults, Unit, grouped
from oml_analysis.styling.names import Labelled, marked
from oml_analysis.styling.view import View
from oml_analysis.tables.formats import Leading, Row

ARMS = ("Pretraining", "Online")
SCORES = "Accuracies (%), or in regression mean squared errors,"
BOLD = "Bold marks the best mean, and implies no test"

_NAMED = 6
_INTERVALS: dict[Unit, str] = {
    "seeds": "across seeds",
    "independent streams": "across streams, each of which draws its own weights",
    "streams": "across the streams of one seed, which hold for that seed's weights alone and "
    "can't tell methods apart",
}


def by_condition(
    view: View, rows_of: Callable[[Sequence[PointResults]], Iterable[Row]]
) -> list[tuple[str, list[Row]]]:
    sections = [
        (view.settings(c.settings), list(rows_of(c.points))) for c in view.selection.conditions
    ]
    return [(heading, rows) for heading, rows in sections if rows]


def by_point(view: View, rows: Mapping[PointResults, list[Row]]) -> list[tuple[str, list[Row]]]:
    return by_condition(view, lambda points: (row for p in points for row in rows.get(p, ())))


def arms(view: View, point: PointResults) -> tuple[Labelled, Labelled]:
    pretrain, online = view.arms(point)
    return pretrain, marked(online, [point])


def scale(metric: str) -> int:
    """Return the factor that shows accuracies in percent, and errors as they are."""
    return 1 if metric == "test_mse" else 100


def score(
    point: PointResults, metric: str, index: int = -1, bold: Collection[PointResults] = ()
) -> Estimate | None:
    if metric not in point.curves:
        return None
    estimate = point.curves[metric].at(index).times(scale(metric))
    return Leading(*estimate) if point in bold and metric == point.metric else estimate


def tuned_on(points: Sequence[PointResults]) -> str:
    """Say what tuned the points. If ways are mixed, each but validation names its points."""
    way_of = {point.name: point.tuned_on.replace("_", " ") for point in points}
    ways = grouped(way_of, way_of.__getitem__)
    return ", ".join(
        way if len(ways) == 1 or way == "validation" else f"{way} ({', '.join(names)})"
        for way, names in ways.items()
    )


def interval_units(points: Sequence[PointResults]) -> str:
    units = sorted({point.interval_unit for point in points})
    return " or ".join("one seed's streams" if unit == "streams" else unit for unit in units)


def describe_intervals(view: View, points: Sequence[PointResults]) -> str:
    """Return the end of a caption that says what the intervals cover, and what they leave out."""
    units = grouped(points, lambda point: point.interval_unit)
    usual, *others = [unit for unit in _INTERVALS if unit in units] or list(_INTERVALS)[:1]
    text = f"95% Student's t intervals {_INTERVALS[usual]}"
    for unit in others:
        text += f". Those of {_listed(view, units[unit])} are {_INTERVALS[unit]}"
    if usual != "streams" and (fixed := [p for p in points if p.starts_from_fixed_weights]):
        which = "All seeds" if len(fixed) == len(points) else f"The seeds of {_listed(view, fixed)}"
        text += f". {which} start from the same pretrained weights, "
        text += "which leaves out the variation between pretrainings"
    return text


def _listed(view: View, points: Sequence[PointResults]) -> str:
    names = list(dict.fromkeys(view.pair(point).shown for point in points))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
