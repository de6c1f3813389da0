"""Split-Omniglot. A class is named as in `background/Greek/character01`."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

from oml_runner.core.errors import InputError
from oml_runner.core.settings import Natural
from oml_runner.datasets.images import Images
from oml_runner.io.catalog import DataFiles, Listing
from oml_runner.io.files import Classes, children, list_images
from oml_runner.io.published import Download, Published

OFFICIAL_URL = "https://github.com/brendenlake/omniglot/raw/master/python"
MD5S = {
    "images_background.zip": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation.zip": "6b91aef0f799c5bb55b94e3f2daec811",
}
CLASSES = {"background": 964, "evaluation": 659}
DRAWERS = 20
MAX_STAND_IN_ALPHABETS = 10
"""A half with more alphabets than this is meant to be the real one, and must be complete."""
_FIX = "Copy Omniglot again, or remove both halves to have it downloaded."


def _files_in(folder: Path) -> DataFiles | None:
    # An archive comes first: it is faster to read than what was unpacked from it.
    halves, missing = children(folder, ((f"images_{h}.zip", f"images_{h}") for h in CLASSES))
    if halves and missing:
        found = f"{missing}, or the folder {missing.removesuffix('.zip')}, is missing"
        raise InputError(f"{folder}: holds only half of Omniglot: {found}. {_FIX}")

    def listing() -> Listing:
        background, evaluation = map(_list_half, CLASSES, halves)
        return Listing(background | evaluation)

    return DataFiles("omniglot", halves, listing) if halves else None


class Omniglot(Images):
    """Split-Omniglot: 964 background classes for pretraining, 659 others for the streams."""

    published: ClassVar = Published(
        "Omniglot",
        DRAWERS * sum(CLASSES.values()),
        # The folders are ours, torchvision's, and those of the official repository.
        ("omniglot", "omniglot-py", "omniglot-master", "python"),
        _files_in,
        Download(OFFICIAL_URL, "OML_OMNIGLOT_URL", MD5S),
    )
    is_grey: ClassVar = True
    dark_ink: ClassVar = True

    kind: Literal["omniglot"]
    validation_alphabets: Natural = 4
    """Background alphabets held out of pretraining, evenly spaced in name order."""

    def split(self, names: Sequence[str]) -> list[str]:
        alphabet_of = [name.rpartition("/")[0] for name in names]
        background = [a for a in dict.fromkeys(alphabet_of) if a.startswith("background/")]
        total, wanted = len(background), self.validation_alphabets
        if wanted >= total:
            found = f"{wanted} leaves none of the {total} background alphabets for pretraining"
            raise InputError(f"dataset.validation_alphabets: {found}.")
        # The middle alphabet of each of `wanted` equal stretches is held out.
        held_out = {background[(2 * i + 1) * total // (2 * wanted)] for i in range(wanted)}
        split_of = {a: "validation" if a in held_out else "train" for a in background}
        return [split_of.get(alphabet, "test") for alphabet in alphabet_of]


def _list_half(half: str, root: Path) -> Classes:
    # Tools wrap the alphabets in any number of folders, so only a name's end counts.
    # Files are named <character's id>_<drawer>.png, so their order is that of the drawers.
    classes: Classes = {}
    for file in sorted(list_images(root), key=lambda file: file.parts[-3:]):
        if len(parts := file.parts) >= 3:
            classes.setdefault("/".join([half, *parts[-3:-1]]), []).append(file)
    if not classes:
        raise InputError(f"{root}: holds no images as <alphabet>/<character>/<image>. {_FIX}")
    for name, files in classes.items():
        if len(files) != DRAWERS:
            found = f"{name.partition('/')[2]} has {len(files)} images instead of {DRAWERS}"
            raise InputError(f"{root}: {found}. {_FIX}")
    alphabets = len({name.rpartition("/")[0] for name in classes})
    if alphabets > MAX_STAND_IN_ALPHABETS and len(classes) != CLASSES[half]:
        found = f"has {len(classes)} classes in {alphabets} alphabets"
        raise InputError(f"{root}: {found}, but Omniglot's has {CLASSES[half]} classes. {_FIX}")
    return classes
