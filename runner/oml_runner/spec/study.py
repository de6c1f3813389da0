"""Expand a spec into a study: one validated config for each pair of arms, grid point and seed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from oml_runner.errors import suggest
from oml_runner.spec import grid
from oml_runner.spec.base import Choices, Natural, Positive, Section
from oml_runner.spec.checks import check_config
from oml_runner.spec.configs import RunConfig
from oml_runner.spec.document import Document, read_document
from oml_runner.spec.mistakes import Mistake, explain, refuse
from oml_runner.spec.smoke import rehearsal
from oml_runner.spec.toml_file import Key, Table, dotted, holds

MAX_RUNS = 100_000
SHARED_TABLES = ("dataset", "model", "evaluation")
_LABEL = re.compile(r"[^\x00-\x1f\x7f]{1,100}")


class Outline(Section):
    """The top level of a spec."""

    description: str = ""
    """What the study is for, shown in its report."""
    seeds: Choices[Natural] = Field(default=[0])
    """Every arm and grid point runs once for each seed."""
    checkpoint_seconds: Positive = 60.0
    """Time between checkpoints. It is no part of any id."""
    dataset: Table
    """The data set that the arms share."""
    model: Table
    """The network that the arms share."""
    evaluation: Table = Field(default={})
    """The protocol that the arms share."""
    pretrain: dict[str, Table] = Field(min_length=1)
    """The pretraining arms, by label. Each may override `dataset`, `model` and `evaluation`."""
    online: dict[str, Table] = Field(min_length=1)
    """The online arms, by label. Each may override `evaluation`, and name its arms with `on`."""


@dataclass(frozen=True)
class Point:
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
    points: list[Point]
    document: Document

    def describe(self, point: Point, mistake: Mistake) -> str:
        return _Pair(self.document, point.pretrain, point.online).describe(mistake)


def expand(spec: str | Path, overrides: Sequence[str] = (), *, smoke: bool = False) -> Study:
    """Read and validate a spec. Raises one `InputError` that lists every mistake."""
    document = read_document(spec, overrides)
    outline = _outline(document)
    pairs = [
        _Pair(document, pretrain, online)
        for pretrain in outline.pretrain
        for online, arm in outline.online.items()
        if pretrain in arm.get("on", outline.pretrain)
    ]
    _check_size(document, pairs, len(outline.seeds))
    messages: list[str] = []
    points = [pair.points(messages) for pair in pairs]
    refuse(messages)
    if smoke:
        points = [_rehearsed(of_pair) for of_pair in points]
    return Study(
        name=document.path.stem + ("-smoke" if smoke else ""),
        description=outline.description,
        seeds=outline.seeds[:1] if smoke else outline.seeds,
        checkpoint_seconds=outline.checkpoint_seconds,
        points=[point for of_pair in points for point in of_pair],
        document=document,
    )


def _rehearsed(points: list[Point]) -> list[Point]:
    """The first and the last grid point, with their budgets cut."""
    ends = points if len(points) <= 2 else [points[0], points[-1]]
    return [Point(p.pretrain, p.online, p.axes, rehearsal(p.config)) for p in ends]


def _describe(document: Document, mistake: Mistake) -> str:
    return f"{document.source_of(mistake.key)}: {dotted(mistake.key)}: {mistake.message}"


def _outline(document: Document) -> Outline:
    try:
        outline = Outline.model_validate(document.table)
    except ValidationError as error:
        refuse(_describe(document, m) for m in explain(error, Outline, document.table))
    refuse(_describe(document, mistake) for mistake in _arm_mistakes(outline, document.table))
    return outline


def _arm_mistakes(outline: Outline, table: Table) -> Iterator[Mistake]:
    for key, axis in grid.grids(table):
        if len(key) == 1 or (len(key) == 2 and key[0] in ("pretrain", "online")):
            yield Mistake(key, "a whole table can't be a grid. Put the grid on one of its keys")
        elif message := grid.grid_mistake(axis):
            yield Mistake(key, message)
    for group, overridable in (("pretrain", SHARED_TABLES), ("online", ("evaluation",))):
        for label, arm in table[group].items():
            if not _LABEL.fullmatch(label):
                yield Mistake((group,), f"the label {label!r} must be 1 to 100 visible characters")
            for name in overridable:
                if not isinstance(arm.get(name, {}), dict) or grid.is_grid(arm.get(name)):
                    yield Mistake((group, label, name), "should be a table of keys to override")
    used: set[str] = set()
    for label, arm in outline.online.items():
        on = arm.get("on", list(outline.pretrain))
        if not (isinstance(on, list) and on and all(isinstance(name, str) for name in on)):
            yield Mistake(("online", label, "on"), 'should list pretraining arms, as in ["oml"]')
            return
        used.update(on)
        if unknown := [name for name in on if name not in outline.pretrain]:
            fix = suggest(unknown[0], outline.pretrain)
            yield Mistake(("online", label, "on"), f"no arm is labelled {unknown[0]!r}. {fix}")
            return
    for label in outline.pretrain:
        if label not in used:
            yield Mistake(("pretrain", label), "no online arm evaluates it. Add it to an `on` list")


def _check_size(document: Document, pairs: list["_Pair"], seeds: int) -> None:
    runs = 0
    for pair in pairs:
        runs += seeds * grid.count_points(grid.find_axes(pair.table()))
        if runs > MAX_RUNS:
            limit = f"the limit of {MAX_RUNS:,} runs. Shorten a grid, or split the spec"
            key = ("pretrain", pair.pretrain)
            refuse([_describe(document, Mistake(key, f"its grids take the study past {limit}"))])


@dataclass(frozen=True)
class _Pair:
    """A pretraining arm with an online arm, laid out as the tables of a `RunConfig`."""

    document: Document
    pretrain: str
    online: str

    def table(self) -> Table:
        spec = self.document.table
        method, learner = dict(spec["pretrain"][self.pretrain]), dict(spec["online"][self.online])
        shared = {n: grid.merge(spec.get(n, {}), method.pop(n, {})) for n in SHARED_TABLES}
        shared["evaluation"] = grid.merge(shared["evaluation"], learner.pop("evaluation", {}))
        learner.pop("on", None)
        return shared | {"pretrain": method, "online": learner}

    def points(self, messages: list[str]) -> list[Point]:
        """The pair's valid points. What is wrong with the others is added to `messages`."""
        table, valid = self.table(), []
        for values in grid.points(grid.find_axes(table)):
            resolved = grid.at_point(table, values)
            try:
                config = RunConfig.model_validate(resolved)
            except ValidationError as error:
                mistakes = explain(error, RunConfig, resolved, grids=True)
            else:
                mistakes = list(check_config(config))
                axes = {dotted(k).removeprefix("pretrain."): v for k, v in values.items()}
                valid.append(Point(self.pretrain, self.online, axes, config))
            messages.extend(map(self.describe, mistakes))
        return valid

    def describe(self, mistake: Mistake) -> str:
        return _describe(self.document, Mistake(self._spec_key(mistake.key), mistake.message))

    def _spec_key(self, key: Key) -> Key:
        """Where the spec wrote a key of the config, or else where it would belong."""
        if key[0] in ("pretrain", "online"):
            return (key[0], getattr(self, str(key[0])), *key[1:])
        arms: list[Key] = [("online", self.online), ("pretrain", self.pretrain)]
        overriding = (arm for arm in arms if holds(self.document.table, (*arm, *key[:2])))
        return (*next(overriding, ()), *key)
