"""Take a user's paths and name out of a study, since its figures and tables are for sharing."""

import getpass
import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from oml_analysis.reading.study import FinishedRun, StudyResults
from oml_runner.study.storage.store import ManifestRun

_ROOT = r"(?:(?:file://|~[\w.-]*|\.\.)?/(?![/\s])|[A-Za-z]:[/\\]|\\\\)"
_WORD = r"""[^\s/\\'"]+"""
# Within a sentence, a path has a folder or more, and a folder's name has up to three words.
_FOLDER = rf"{_WORD}(?:(?<![.,:;]) (?!{_ROOT}){_WORD}){{0,2}}[/\\]+"
_PATH_IN_TEXT = re.compile(rf"""(?<![\w/\\.]){_ROOT}(?:{_FOLDER})+[^\s/\\'",;()]*""")
_HOME_FOLDERS = ("home", "Users")


class PathShortener:
    """Keep only the last part of each path. Paths that end alike get numbers, to stay apart."""

    def __init__(self, labels: Iterable[str] = ()) -> None:
        """Take the labels that may look like paths, and stay as they are."""
        self._short_names = {label: label for label in labels}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if not isinstance(value, str) or ("/" not in value and "\\" not in value):
            return value
        if value not in self._short_names:
            name = _last_part(value) if re.match(_ROOT, value) else _shorten_paths(value)
            names = itertools.chain([name], (f"{n}/{name}" for n in itertools.count(2)))
            self._short_names[value] = next(n for n in names if n not in self._short_names.values())
        return self._short_names[value]


def without_private_paths(study: StudyResults) -> StudyResults:
    public = PathShortener()
    entries: list[ManifestRun] = [{**e, "axes": public(e["axes"])} for e in study.entries]
    outcomes = [
        replace(run, entry=entry, config=public(run.config))
        if isinstance(run, FinishedRun)
        else replace(run, entry=entry, detail=public_message(run.detail))
        for run, entry in zip(study.outcomes, entries, strict=True)
    ]
    description = _shorten_paths(study.description)
    return replace(study, description=description, outcomes=outcomes, spec=None)


def public_message(message: str) -> str:
    return _without_user(_shorten_paths(message))


def _shorten_paths(text: str) -> str:
    return _PATH_IN_TEXT.sub(lambda path: _last_part(path[0]), text)


def _last_part(path: str) -> str:
    *folders, name = re.split(r"[/\\]+", path.rstrip("/\\"))
    # A home folder bears its user's name, also on another machine.
    return "USER" if folders and folders[-1] in _HOME_FOLDERS else _without_user(name)


def _without_user(text: str) -> str:
    names = set()
    with suppress(KeyError, OSError, RuntimeError):  # A container's user may have no name.
        names.add(Path.home().name)
        names.add(getpass.getuser())
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "USER", text)
    return text
