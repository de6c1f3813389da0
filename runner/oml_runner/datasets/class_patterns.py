"""The keys by which a spec sorts a user's own classes into splits."""

import fnmatch
import textwrap
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator

from oml_runner.core.errors import InputError, suggest
from oml_runner.core.settings import Choices, SetsTheTest
from oml_runner.io.dataset_info import SPLITS
from oml_runner.io.files import composed

_SUGGESTION_WIDTH = 200


def _as_names(value: object) -> object:
    return [str(v) if type(v) is int else v for v in value] if isinstance(value, list) else value


Patterns = Annotated[list[str], BeforeValidator(_as_names)]
TestPatterns = Annotated[Choices[str], BeforeValidator(_as_names), SetsTheTest]


def split_by_patterns(names: Sequence[str], *patterns: Sequence[str]) -> list[str | None]:
    """Return each class's split, by the `patterns` for training, validation and test."""
    known = set(names)
    split_of: dict[str, str] = {}
    for key, of_split in zip(SPLITS, patterns, strict=True):
        for pattern in map(composed, of_split):
            for name in _matching(pattern, known, key):
                if split_of.setdefault(name, key) != key:
                    found = f"takes the class {name!r}, which is also in dataset.{split_of[name]}"
                    fix = "Keep each class in one split."
                    raise InputError(f"dataset.{key}: {pattern!r} {found}. {fix}")
    return list(map(split_of.get, names))


def _matching(pattern: str, names: set[str], key: str) -> list[str]:
    # A name such as "cats [old]" means itself, although it could be read as a pattern.
    if pattern in names:
        return [pattern]
    if matches := sorted(name for name in names if fnmatch.fnmatchcase(name, pattern)):
        return matches
    fix = textwrap.shorten(suggest(pattern, names), _SUGGESTION_WIDTH, placeholder=" ...")
    raise InputError(f"dataset.{key}: {pattern!r} matches no folder of images or label. {fix}")
