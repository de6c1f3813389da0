"""The field's names for methods and learners, and text that is shown under another name."""

from collections.abc import Iterable
from typing import Self

from oml_analysis.reading.study import Group
from oml_analysis.scores.points import PointResults

TEST_IMAGES_MARK = "†"
TEST_IMAGES_NOTE = f"{TEST_IMAGES_MARK} Tuned on test images"

# These names differ from their labels only by their capitals.
_METHODS = "OML Pretraining ANML ASB Scratch Standard ProtoNet GeMCL R2D2 ALPaCA Oracle"
_LEARNERS = "Oracle MER EWC Prototypes LDA Ridge RanPAC GeMCL PGLR Joint SI LwF GDumb iCaRL"
PROPER_NAMES: dict[Group, dict[str, str]] = {
    "pretrain": {name.lower(): name for name in _METHODS.split()},
    "online": {name.lower(): name for name in _LEARNERS.split()},
}
PROPER_NAMES["pretrain"].update(maml_rep="MAML-Rep", srnn="SR-NN")
PROPER_NAMES["online"].update(
    sgd="Online SGD", adam="Online Adam", approx_iid="Approx IID", replay="ER-Reservoir"
)
PROPER_NAMES["online"].update(der="DER++", agem="A-GEM", er_ace="ER-ACE", la_maml="La-MAML")


class Labelled(str):
    """A label. Programs read it as it is in CSV files, and people see `shown` instead."""

    shown: str

    def __new__(cls, label: str, shown: str) -> Self:
        text = super().__new__(cls, label)
        text.shown = shown
        return text


def marked(label: str, points: Iterable[PointResults]) -> Labelled:
    """Show the label with a mark if any of its points was tuned on test images."""
    shown = label.shown if isinstance(label, Labelled) else label
    is_marked = any(point.used_test_images for point in points)
    return Labelled(label, shown + f" {TEST_IMAGES_MARK}" * is_marked)


def interval_units(points: Iterable[PointResults]) -> str:
    units = sorted({point.interval_unit for point in points})
    return " or ".join("one seed's streams" if unit == "streams" else unit for unit in units)
