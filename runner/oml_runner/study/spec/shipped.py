"""Find the specs, examples and site profiles that come with the package."""

import itertools
import tomllib
from pathlib import Path
from typing import Literal

from oml_runner.study.storage.provenance import CHECKOUT, PACKAGE

Collection = Literal["specs", "examples", "slurm"]
SPEC_COLLECTIONS: tuple[Collection, ...] = ("specs", "examples")
COLLECTIONS: tuple[Collection, ...] = (*SPEC_COLLECTIONS, "slurm")


def folder(collection: Collection) -> Path:
    in_wheel = PACKAGE / "_shipped" / collection
    # An editable install runs from the checkout, where the folders lie at the top.
    return in_wheel if in_wheel.is_dir() else CHECKOUT / collection


def names(collection: Collection) -> list[str]:
    return sorted(path.stem for path in folder(collection).glob("*.toml"))


def description(collection: Collection, name: str) -> str:
    """Return a spec's `description`, or else the first sentence of its opening comment."""
    text = (folder(collection) / f"{name}.toml").read_text(encoding="utf-8")
    comment = itertools.takewhile(lambda line: line.startswith("#"), text.splitlines())
    sentence, stop, _ = " ".join(line.lstrip("# ") for line in comment).partition(". ")
    return str(tomllib.loads(text).get("description", sentence + stop.strip()))
