"""The command that repeats a run. It writes a spec of that one grid point, and runs it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from oml_analysis.reading.private_paths import PathShortener
from oml_analysis.reading.study import GROUPS, FinishedRun, StudyResults, arms_of
from oml_analysis.scores.points import grouped
from oml_runner.core.mistakes import Key
from oml_runner.io.toml_file import Table, as_toml, dotted
from oml_runner.run.housekeeping.restating import restated
from oml_runner.study.planning.portable import OWN_CODE, RESULTS
from oml_runner.study.spec import axes
from oml_runner.study.spec.document import Document
from oml_runner.study.spec.keys import SHARED_TABLES
from oml_runner.study.spec.pairs import Pair
from oml_runner.study.storage.store import ManifestRun
from oml_runner.study.storage.trust import code_named_in

_STORED_CODE = re.compile(rf"{OWN_CODE}/(\w+)/(\w+\.py):(.+)")


class Repeat(NamedTuple):
    """What repeats any seed of one grid point."""

    file: str
    lines: tuple[str, ...]
    """The spec, without its seeds."""
    flags: tuple[str, ...]
    note: str

    def writing(self) -> str:
        """Return the command's first part, which writes the spec."""
        words = ["printf '%s\\n'", *map(shlex.quote, self.lines), f"> {self.file} &&\n"]
        return " \\\n  ".join(words)

    def running(self, seeds: Sequence[int]) -> str:
        """Return the command's second part. Another results folder makes it run anew."""
        flags = ["--set", f"seeds={as_toml(list(seeds))}", *self.flags, "--results", "repeated"]
        return shlex.join(["oml-run", self.file, *flags])


def repeats(study: StudyResults) -> dict[str, Repeat]:
    """Return what repeats each run, by its id. A study that stored no spec has nothing."""
    if study.spec is None:
        return {}
    points = _Points(study, dict(study.spec))
    found: dict[str, Repeat] = {}
    for entries in grouped(study.entries, _point_key).values():
        found |= dict.fromkeys((entry["id"] for entry in entries), points.repeat(entries[0]))
    return found


class _Points:
    def __init__(self, study: StudyResults, spec: Table) -> None:
        self._study, self._document = study, Document(Path(), [("", spec)])
        self._finished = {_point_key(run.entry): run for run in study.runs}
        self._kinds = {code: kind for run in study.runs for kind, code in code_named_in(run.config)}
        smoke = [run.config.get("smoke") for run in study.runs] or [study.name.endswith("-smoke")]
        self._is_smoke = any(smoke)

    def repeat(self, entry: ManifestRun) -> Repeat:
        chain = list(self._with_its_starts(entry))
        spec, finished = self._spec(chain)
        # Where today's defaults would give other values, the spec states those that the run had.
        stored = [(run.entry, dict(run.config)) for run in finished if _can_be_restated(run)]
        spec, unstated = restated(spec, stored)
        for run in finished:
            # The manifest names the stored copy of a file of weights, and the run names the file.
            arm = spec["pretrain"][run.entry["pretrain"]]
            if str(arm.get("start_from")).startswith(f"{RESULTS}/sources/"):
                arm["start_from"] = run.config["pretrain"]["start_from"]
        spec = _with_own_files(spec, self._kinds)
        public = PathShortener(spec["pretrain"])(spec)
        notes = []
        if any(code_named_in(spec)):
            notes.append("Your own code has to be as it was then.")
        if public != spec:
            notes.append("Paths are cut to their last part, so write them out first.")
        if unstated:
            notes.append(f"It leaves {', '.join(unstated)} to today's defaults.")
        flags = ["--smoke"] * self._is_smoke + [f"--only={entry['pretrain']}"] * (len(chain) > 1)
        return Repeat(
            f"repeat-{_file_stem(entry)}.toml", (*_lines(public),), (*flags,), " ".join(notes)
        )

    def _spec(self, chain: Sequence[ManifestRun]) -> tuple[Table, list[FinishedRun]]:
        """Return a spec of the first point and those that it starts from, and their results."""
        spec: Table = {name: {} for name in (*SHARED_TABLES, *GROUPS)}
        finished = []
        for number, entry in enumerate(chain):
            tables, (pretrain, online) = self._tables(entry), arms_of(entry)
            # A spec has to evaluate each arm, though `--only` then leaves the others out.
            online = f"start {number}" if number else online
            shared = {name: tables[name] for name in SHARED_TABLES}
            if len(chain) == 1:
                spec |= shared
            else:
                tables["pretrain"] |= shared
                tables["online"]["on"] = [pretrain]
            spec["pretrain"][pretrain], spec["online"][online] = (
                tables["pretrain"],
                tables["online"],
            )
            if run := self._finished.get(_point_key(entry)):
                finished.append(replace(run, entry={**entry, "online": online}))
        return spec, finished

    def _tables(self, entry: ManifestRun) -> Table:
        """Return the point's tables. An axis stays a grid of one value, since it causes tuning."""
        tables = Pair(self._document, *arms_of(entry)).table
        grids: dict[Key, Table] = {}
        for axis in axes.find_axes(tables):
            value = entry["axes"][dotted(axis.key).removeprefix("pretrain.")]
            grids[axis.key] = {"grid": [value]} | ({"role": axis.role} if axis.role else {})
        return axes.at_point(tables, grids)

    def _with_its_starts(self, entry: ManifestRun) -> Iterator[ManifestRun]:
        """Yield the run, then one of the arm that it starts from, and so on."""
        for _ in self._document.table["pretrain"]:
            yield entry
            start = self._tables(entry)["pretrain"].get("start_from")
            start = entry["axes"].get("start_from", start)
            if not (candidates := [e for e in self._study.entries if e["pretrain"] == start]):
                return
            entry = max(candidates, key=partial(self._fit, entry))

    def _fit(self, entry: ManifestRun, start: ManifestRun) -> tuple[bool, bool, bool]:
        """Rank an arm's points as planning does: by their data's and model's axes, then encoder."""
        shared = {k: v for k, v in entry["axes"].items() if k.startswith(("dataset.", "model."))}
        ours, theirs = (
            [_plain(self._tables(run)["model"].get(key)) for key in ("encoder", "gate")]
            for run in (entry, start)
        )
        agrees = all(start["axes"].get(axis, value) == value for axis, value in shared.items())
        return agrees, ours == theirs, _point_key(start) in self._finished


def _can_be_restated(run: FinishedRun) -> bool:
    """Leave out what would be cut twice by `--smoke`, and backbones, whose check loads torch."""
    return not run.config.get("smoke") and '"backbone"' not in json.dumps(run.config["model"])


def _plain(value: Any) -> Any:
    """Return the value with each grid of one value replaced by that."""
    grids = {("", *key): axis["grid"][0] for key, axis in axes.written_axes(value)}
    return axes.at_point({"": value}, grids)[""]


def _point_key(entry: ManifestRun) -> object:
    return arms_of(entry), axes.comparable(entry["axes"])


def _file_stem(entry: ManifestRun) -> str:
    """Name the file by the run's id. A manifest may come from anyone, so no shell word passes."""
    return re.sub(r"\W", "", entry["id"])[:8]


def _with_own_files(value: Any, kinds: Mapping[str | None, str]) -> Any:
    """Name own code by the user's files, where the manifest names their stored copies."""
    if isinstance(value, dict):
        return {key: _with_own_files(child, kinds) for key, child in value.items()}
    if isinstance(value, list):
        return [_with_own_files(child, kinds) for child in value]
    if isinstance(value, str) and (stored := _STORED_CODE.fullmatch(value)):
        source_id, file, name = stored.groups()
        return f"{kinds.get(source_id, '').rpartition(':')[0] or file}:{name}"
    return value


def _lines(spec: Mapping[str, Table]) -> Iterator[str]:
    for name, table in spec.items():
        if table or name in ("dataset", "model"):
            yield f"[{name}]"
        yield from (f"{dotted((key,))} = {as_toml(value)}" for key, value in table.items())
