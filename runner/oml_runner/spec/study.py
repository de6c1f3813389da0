"""Expand a spec into a study: one validated config for each pair of arms, grid point and seed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from oml_runner.errors import InputError
from oml_runner.kinds.configs import RunConfig
from oml_runner.kinds.mistakes import MAX_SHOWN, Key, Mistake, refuse
from oml_runner.kinds.own.frames import blaming_own_code
from oml_runner.spec import grid
from oml_runner.spec.document import Document, read_document
from oml_runner.spec.explaining import ONE_VALUE_FIX, explain
from oml_runner.spec.keys import SHARED_TABLES, place_stray_key
from oml_runner.spec.outline import read_outline
from oml_runner.spec.toml_file import Table, dotted, holds

MAX_RUNS = 100_000
MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class GridPoint:
    """One grid point of one pair of arms, before it is multiplied by the seeds."""

    pretrain: str
    online: str
    axes: dict[str, Any]
    config: RunConfig


@dataclass(frozen=True)
class Study:
    name: str
    description: str
    seeds: list[int]
    checkpoint_seconds: float
    points: list[GridPoint]
    document: Document

    def refuse(self, mistakes: Iterable[tuple[GridPoint, Mistake]]) -> None:
        """Raise one `InputError` for what is wrong with these points, if anything is."""
        placed = (_Pair(self.document, p.pretrain, p.online).placed(m) for p, m in mistakes)
        _refuse(self.document, placed)


@blaming_own_code()
def expand(spec: str | Path, overrides: Sequence[str] = (), *, smoke: bool = False) -> Study:
    """Read and validate a spec. Raises one `InputError` that lists its mistakes."""
    document = read_document(spec, overrides)
    name = _study_name(document.path)
    outline = read_outline(document)
    pairs = [_Pair(document, *labels) for labels in outline.pairs()]
    _check_size(document, pairs, len(outline.seeds))
    _refuse(document, (mistake for pair in pairs for mistake in pair.probe()))
    points = [list(pair.points()) for pair in pairs]
    if smoke:
        sources = {point.config.pretrain.start_from for of_pair in points for point in of_pair}
        points = [_rehearsed(of_pair, sources) for of_pair in points]
    return Study(
        name=f"{name}-smoke" if smoke else name,
        description=outline.description,
        seeds=outline.seeds[:1] if smoke else outline.seeds,
        checkpoint_seconds=outline.checkpoint_seconds,
        points=[point for of_pair in points for point in of_pair],
        document=document,
    )


def _study_name(path: Path) -> str:
    """The file's stem. It goes on to name files and folders, and `...toml` has the stem `..`."""
    name = path.stem
    if name.startswith(".") or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"{path}: the file's name is the study's, which must be at most {MAX_NAME_BYTES} bytes "
            "of visible characters and can't start with a dot. Rename the file."
        )
    return name


def _rehearsed(points: list[GridPoint], sources: set[str]) -> list[GridPoint]:
    """The first and the last grid point, or all that others may start from, with budgets cut."""
    whole = len(points) <= 2 or points[0].pretrain in sources
    ends = points if whole else [points[0], points[-1]]
    return [GridPoint(p.pretrain, p.online, p.axes, p.config.rehearsal()) for p in ends]


def _refuse(document: Document, mistakes: Iterable[Mistake]) -> None:
    """Many points share a mistake, so only the first at each key is shown."""
    first: dict[Key, Mistake] = {}
    for mistake in mistakes:
        first.setdefault(mistake.key, mistake)
        if len(first) > MAX_SHOWN:
            break
    refuse(map(document.describe, first.values()))


def _check_size(document: Document, pairs: list["_Pair"], seeds: int) -> None:
    runs = 0
    for pair in pairs:
        runs += seeds * grid.count_points(pair.axes)
        if runs > MAX_RUNS:
            limit = f"the limit of {MAX_RUNS:,} runs. Shorten a grid or `seeds`, or split the spec"
            longest = max(pair.axes, key=lambda axis: len(axis.values), default=None)
            mistake = Mistake(
                longest.key if longest else ("seeds",), f"takes the study past {limit}"
            )
            _refuse(document, [pair.placed(mistake)])


@dataclass(frozen=True)
class _Pair:
    """A pretraining arm with an online arm, laid out as the tables of a `RunConfig`."""

    document: Document
    pretrain: str
    online: str

    @cached_property
    def table(self) -> Table:
        spec = self.document.table
        method, learner = dict(spec["pretrain"][self.pretrain]), dict(spec["online"][self.online])
        shared = {n: grid.merge(spec.get(n, {}), method.pop(n, {})) for n in SHARED_TABLES}
        shared["evaluation"] = grid.merge(shared["evaluation"], learner.pop("evaluation", {}))
        learner.pop("on", None)
        return shared | {"pretrain": method, "online": learner}

    @cached_property
    def axes(self) -> list[grid.Axis]:
        return grid.find_axes(self.table)

    def probe(self) -> Iterator[Mistake]:
        """Look for mistakes in a few points, so that a big grid's are reported at once."""
        for values in grid.probes(self.axes):
            if isinstance(found := self._validate(values), list):
                yield from found

    def points(self) -> Iterator[GridPoint]:
        for values in grid.points(self.axes):
            if isinstance(found := self._validate(values), list):
                _refuse(self.document, found)
            else:
                axes = {dotted(k).removeprefix("pretrain."): v for k, v in values.items()}
                yield GridPoint(self.pretrain, self.online, axes, found)

    def _validate(self, values: dict[Key, Any]) -> RunConfig | list[Mistake]:
        resolved = grid.at_point(self.table, values)
        try:
            config = RunConfig.model_validate(resolved)
        except ValidationError as error:
            mistakes = explain(error, RunConfig, resolved, grids=True, stray=place_stray_key)
            return [self.placed(_reworded(m) if m.key in values else m) for m in mistakes]
        return [self.placed(mistake) for mistake in config.check()] or config

    def placed(self, mistake: Mistake) -> Mistake:
        """The mistake at the key where the spec wrote it, or else where that would belong."""
        key = mistake.key
        if key[0] in ("pretrain", "online"):
            return Mistake((key[0], getattr(self, str(key[0])), *key[1:]), mistake.message)
        arms: list[Key] = [("online", self.online), ("pretrain", self.pretrain)]
        overriding = (arm for arm in arms if holds(self.document.table, (*arm, *key[:2])))
        return Mistake((*(next(overriding, ()) if key[1:] else ()), *key), mistake.message)


def _reworded(mistake: Mistake) -> Mistake:
    """A grid of single values where a list belongs was most likely meant as that list."""
    if ONE_VALUE_FIX in mistake.message:
        fix = "Write the list without `grid`, or give the grid a list for each point"
        return Mistake(mistake.key, f"takes a list. {fix}")
    return mistake
