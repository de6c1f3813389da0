"""The field's names for methods and learners, and text that is shown under another name."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

from oml_analysis.reading.study import Group
from oml_analysis.scores.points import PointResults

TEST_IMAGES_MARK = "†"
TEST_IMAGES_NOTE = f"{TEST_IMAGES_MARK} Tuned on test images"

# These names differ from their labels only by their capitals.
_METHODS = "OML Pretraining ANML ASB Scratch Standard ProtoNet GeMCL Ridge R2D2 ALPaCA Oracle"
_LEARNERS = "Oracle MER EWC Prototypes LDA Ridge RanPAC GeMCL PGLR Joint SI LwF GDumb iCaRL"
PROPER_NAMES: dict[Group, dict[str, str]] = {
    "pretrain": {name.lower(): name for name in _METHODS.split()},
    "online": {name.lower(): name for name in _LEARNERS.split()},
}
PROPER_NAMES["pretrain"].update(maml_rep="MAML-Rep", srnn="SR-NN")
PROPER_NAMES["online"].update(
    sgd="Online SGD", adam="Online Adam", approx_iid="Approx IID", replay="ER-Reservoir"
)
for _names in PROPER_NAMES.values():
    _names.update(transformer="Transformer", linear_transformer="Linear transformer")
    _names.update(sb_mcl="SB-MCL", matching="Matching")
PROPER_NAMES["online"].update(der="DER++", agem="A-GEM", er_ace="ER-ACE", la_maml="La-MAML")

_SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9.]+)+")
_WITH_ITS_STUDY = re.compile(r"(\w+)( \(.+\))")


def readable(group: Group, label: str) -> str:
    """Return `DER++ (tuned)` for `der_tuned`, and `Shuffled OML` for `shuffled_oml`.

    A label that isn't in snake case is already as its author wants it.
    """
    names = PROPER_NAMES[group]
    if combined := _WITH_ITS_STUDY.fullmatch(label):
        return readable(group, combined[1]) + combined[2]
    if label in names or not _SNAKE_CASE.fullmatch(label):
        return names.get(label, label)
    parts = label.split("_")
    # Inside a name only capitals change, since `no_replay` isn't a kind of ER-Reservoir.
    known = (*_METHODS.split(), *_LEARNERS.split(), "SGD", "IID")
    capitals = {name.lower(): name for name in known if not name[1:].islower()}
    words = [capitals.get(part, part) for part in parts]
    for length in range(len(parts) - 1, 0, -1):
        if method := names.get("_".join(parts[:length])):
            return f"{method} ({' '.join(words[length:])})"
    text = " ".join(words)
    return text[0].upper() + text[1:]


class Labelled(str):
    """A label. Programs read it as it is in CSV files, and people see `shown` instead."""

    shown: str
    points: Sequence[PointResults]
    """The points that it stands for. On the page, its row opens their settings."""

    def __new__(cls, label: str, shown: str, points: Sequence[PointResults] = ()) -> Self:
        text = super().__new__(cls, label)
        text.shown, text.points = shown, points
        return text


def marked(label: str, points: Iterable[PointResults]) -> Labelled:
    """Show the label with a mark if any of its points was tuned on test images."""
    shown = label.shown if isinstance(label, Labelled) else label
    points = list(points)
    is_marked = any(point.used_test_images for point in points)
    return Labelled(label, shown + f" {TEST_IMAGES_MARK}" * is_marked, points)


def interval_units(points: Iterable[PointResults]) -> str:
    units = sorted({point.interval_unit for point in points})
    return " or ".join("one seed's streams" if unit == "streams" else unit for unit in units)
