"""The field's names for methods and learners, and text that is shown under another name."""

from collections.abc import Iterable
from typing import Self

from oml_analysis.reading.study import Group
from oml_analysis.scores.points import PointResults

TEST_IMAGES_MARK = "†"
TEST_IMAGES_NOTE = f"{TEST_IMAGES_MARK} Tuned on test images"

PROPER_NAMES: dict[Group, dict[str, str]] = {
    "pretrain": {
        "oml": "OML",
        "maml_rep": "MAML-Rep",
        "srnn": "SR-NN",
        "pretraining": "Pretraining",
        "anml": "ANML",
        "asb": "ASB",
        "scratch": "Scratch",
        "standard": "Standard",
        "protonet": "ProtoNet",
        "gemcl": "GeMCL",
        "r2d2": "R2D2",
        "alpaca": "ALPaCA",
        "oracle": "Oracle",
    },
    "online": {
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
        "ranpac": "RanPAC",
        "gemcl": "GeMCL",
        "pglr": "PGLR",
    },
}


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
