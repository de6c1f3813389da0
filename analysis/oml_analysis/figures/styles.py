"""One colour and marker for each pretraining arm, throughout a study's figures."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from oml_analysis.reading.study import StudyResults
from oml_analysis.scores.points import PointResults

LineStyle = Literal["-", "--", ":", "-."]


class Style(TypedDict):
    color: str
    marker: str
    linestyle: LineStyle


Styles = Mapping[str, Style]

# Colours from the palettes of Okabe & Ito and of Paul Tol, which colour-blind readers tell apart.
# Markers differ too, for print in grey.
_METHODS = {
    "oml": ("#0072B2", "o"),
    "pretraining": ("#D55E00", "s"),
    "srnn": ("#009E73", "^"),
    "scratch": ("#777777", "v"),
    "maml_rep": ("#CC79A7", "D"),
    "anml": ("#E69F00", "P"),
    "shuffled_oml": ("#56B4E9", "X"),
}
_SPARE = [("#000000", "<"), ("#882255", ">"), ("#999933", "p"), ("#332288", "h"), ("#44AA99", "d")]
_LINES: tuple[LineStyle, ...] = ("-", "--", ":", "-.")


def arm_styles(study: StudyResults, points: Sequence[PointResults]) -> Styles:
    """A method's colour goes to the arm of that name, or else to the first arm of that kind."""
    arms = list(dict.fromkeys(entry["pretrain"] for entry in study.entries))
    owners = {point.method: point.pretrain for point in reversed(points)}
    owners = {method: arm for method, arm in owners.items() if arm not in _METHODS}
    owners |= {arm: arm for arm in arms if arm in _METHODS}
    looks = {arm: (*_METHODS[kind], _LINES[0]) for kind, arm in owners.items() if kind in _METHODS}
    palette = [*_SPARE, *reversed(_METHODS.values())]
    every = [(colour, marker, line) for line in _LINES for colour, marker in palette]
    free = itertools.cycle([look for look in every if look not in looks.values()])
    styles = {}
    for arm in arms:
        colour, marker, line = looks.get(arm) or next(free)
        styles[arm] = Style(color=colour, marker=marker, linestyle=line)
    return styles
