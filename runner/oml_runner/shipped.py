"""Find the specs and site profiles that come with the package."""

from pathlib import Path
from typing import Literal

Collection = Literal["specs", "slurm"]


def folder(collection: Collection) -> Path:
    package = Path(__file__).resolve().parent
    in_wheel = package / "_shipped" / collection
    # An editable install runs from the checkout, where the folders lie at the top.
    return in_wheel if in_wheel.is_dir() else package.parents[1] / collection


def names(collection: Collection) -> list[str]:
    return sorted(path.stem for path in folder(collection).glob("*.toml"))
