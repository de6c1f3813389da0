"""Write into a stored spec the values that its runs had, where today's defaults give others.

No stored code is imported, so today's defaults are unknown in a run with own code. There, every
value of a built-in key is written.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from oml_runner.core.errors import InputError
from oml_runner.core.mistakes import Key
from oml_runner.io.toml_file import Table, dotted, holds
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec import axes
from oml_runner.study.spec.document import Document
from oml_runner.study.spec.pairs import Pair
from oml_runner.study.spec.smoke import cut_down
from oml_runner.study.storage.store import ManifestRun
from oml_runner.study.storage.stored_configs import built_in_values, completed
from oml_runner.study.storage.trust import code_named_in


@dataclass
class _Point:
    """A grid point, with the values that one of its runs has stored."""

    entry: ManifestRun
    stored: dict[Key, Any]

    def tables(self, spec: Table) -> Table:
        document = Document(Path(), [("", spec)])
        return Pair(document, self.entry["pretrain"], self.entry["online"]).table

    def written(self, spec: Table) -> Table:
        tables, values = self.tables(spec), self.entry["axes"]
        keys = [axis.key for axis in axes.find_axes(tables)]
        return axes.at_point(tables, {k: values[dotted(k).removeprefix("pretrain.")] for k in keys})

    def differing(self, spec: Table) -> list[Key]:
        """List the keys that the spec leaves to a default which may not be the stored value."""
        written, smoke = self.written(spec), self.stored.get(("smoke",))
        today: list[Table] = []
        if not any(code_named_in(written)):
            with suppress(ValidationError, InputError):
                config = RunConfig.model_validate(written)
                # How far `--smoke` cuts depends on the study's other arms too.
                cut = (cut_down(config, large=large) for large in (False, True))
                today = [own.model_dump(mode="json") for own in (cut if smoke else [config])]
        if smoke and not today:
            return []  # Its cut budgets would become those of the full study.
        return [
            key
            for key, value in self.stored.items()
            if len(key) > 1
            and _at(written, key) is None
            and value not in (None, *(_at(table, key) for table in today))
        ]


def restated(spec: Table, runs: Sequence[tuple[ManifestRun, Table]]) -> tuple[Table, list[str]]:
    """Return the spec that gives the finished runs' configs, and the keys that it can't state."""
    spec = copy.deepcopy(spec)
    by_point = {repr((r["pretrain"], r["online"], r["axes"])): (r, config) for r, config in runs}
    points = [_Point(run, dict(built_in_values(completed(c)))) for run, c in by_point.values()]
    while True:  # Some defaults follow from other keys, so writing one can change them.
        before, wanted = copy.deepcopy(spec), [(p, p.differing(spec)) for p in points]
        for group in ("online", "pretrain"):
            missing = [(p.entry[group], key) for p, keys in wanted for key in keys]
            for label, key in dict.fromkeys(missing):
                _state(spec, group, label, key, [p for p in points if p.entry[group] == label])
        if spec == before:
            return spec, sorted({dotted(key[:2]) for _, keys in wanted for key in keys})


def _state(spec: Table, group: str, label: str, key: Key, points: list[_Point]) -> None:
    """Write the key in this arm, if all its points that the key would reach had one value."""
    if key[0] != "evaluation" and (key[0] == "online") != (group == "online"):
        return
    if group == "pretrain":  # An online arm's own value goes first.
        points = [p for p in points if _at(spec["online"][p.entry["online"]], key) is None]
    values = [point.stored.get(key) for point in points]
    if not points or any(value != values[0] for value in values):
        return
    if any(_at(point.written(spec), key) is not None for point in points):
        return
    tables = points[0].tables(spec)
    if any(axes.is_axis(_at(tables, key[:length])) for length in range(1, len(key))):
        return
    table = spec[group][label]
    for length in range(2 if key[0] == group else 1, len(key)):
        part, shared = key[length - 1], _at(tables, key[:length])
        if isinstance(table, dict):  # An arm overrides a list only as a whole.
            table.setdefault(part, copy.deepcopy(shared) if isinstance(shared, list) else {})
        table = table[part]
    table[key[-1]] = values[0]


def _at(table: Any, key: Key) -> Any:
    """Return None for a key that isn't there. TOML has no such value."""
    return reduce(getitem, key, table) if holds(table, key) else None
