"""A pretraining arm with an online arm, and the validated config of each of their points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from oml_runner.core.errors import suggest
from oml_runner.core.mistakes import Key, Mistake
from oml_runner.io.toml_file import Table, dotted, holds
from oml_runner.study.configs import RunConfig
from oml_runner.study.limits import size_mistakes
from oml_runner.study.roles import Role, role_of, sets_scenario
from oml_runner.study.spec import axes
from oml_runner.study.spec.document import Document
from oml_runner.study.spec.explaining import ONE_VALUE_FIX, explain
from oml_runner.study.spec.keys import OVERRIDES, SHARED_TABLES
from oml_runner.study.spec.search import ArmSearch, Point, Search, flattened


@dataclass(frozen=True)
class GridPoint:
    """One grid point of one pair of arms, before it is multiplied by the seeds."""

    pretrain: str
    online: str
    axes: dict[str, Any]
    config: RunConfig
    roles: dict[str, Role] = field(default_factory=dict)
    """The role of each axis for which the spec states one."""
    drawn: dict[str, str] = field(default_factory=dict)
    """The form of each axis that is drawn, such as `log_uniform`."""


@dataclass(frozen=True)
class Pair:
    document: Document
    pretrain: str
    online: str

    def arm(self, group: str) -> Table:
        table: Table = self.document.table[group][getattr(self, group)]
        return table

    @cached_property
    def table(self) -> Table:
        """The pair's settings, laid out as the tables of a `RunConfig`."""
        tables = {name: self.document.table.get(name, {}) for name in SHARED_TABLES}
        for group, overridable in OVERRIDES.items():
            arm = {k: v for k, v in self.arm(group).items() if k not in ArmSearch.model_fields}
            tables = axes.merge(tables, {name: arm.pop(name, {}) for name in overridable})
            tables[group] = arm
        tables["online"].pop("on", None)
        return tables

    @cached_property
    def search(self) -> Search:
        found = axes.find_axes(self.table)
        arms = {group: ArmSearch.model_validate(self.arm(group)) for group in OVERRIDES}
        return Search(found, arms, self._whole_ranges(found))

    def _whole_ranges(self, found: Sequence[axes.Axis]) -> set[Key]:
        """Return the ranges between integers whose keys take no other numbers."""
        fractions = {
            axis.key: axis.values[0] + 0.5
            for axis in found
            if axis.form in axes.RANGES and all(type(end) is int for end in axis.values)
        }
        if not fractions:
            return set()
        first = {axis.key: axis.values[0] for axis in found}
        try:
            RunConfig.model_validate(axes.at_point(self.table, first | fractions))
        except ValidationError as error:
            refused = [e["input"] for e in error.errors() if e["type"] == "int_type"]
            return {key for key, value in fractions.items() if any(value is v for v in refused)}
        return set()

    def axis_mistakes(self) -> Iterator[Mistake]:
        yield from map(self.placed, self.search.mistakes())
        for axis in self.search.axes:
            if axis.role == "hyperparameter" and sets_scenario(dotted(axis.key)):
                why = "the scenario sets the problem, so tuning can't choose it. Remove the role"
                yield self.placed(Mistake(axis.key, f"can't be a hyperparameter: {why}"))

    def probe(self) -> Iterator[Mistake]:
        """Look for mistakes in a few points, so that a big grid's are reported at once."""
        for values in self.search.probes():
            if isinstance(found := self._validate(values), list):
                yield from found

    def points(self) -> Iterator[GridPoint]:
        """Yield the points, or raise `InputError` at the first one that has mistakes."""
        searched = self.search.axes
        roles = {_axis_name(axis.key): axis.role for axis in searched if axis.role}
        drawn = {_axis_name(axis.key): axis.form for axis in searched if axis.is_drawn}
        for values in self.search.points():
            if isinstance(found := self._validate(values), list):
                self.document.refuse(found)
            else:
                named = {_axis_name(key): value for key, value in values.items()}
                yield GridPoint(self.pretrain, self.online, named, found, roles, drawn)

    def _validate(self, values: Point) -> RunConfig | list[Mistake]:
        resolved = axes.at_point(self.table, values)
        try:
            config = RunConfig.model_validate(resolved)
        except ValidationError as error:
            mistakes = explain(error, RunConfig, resolved, in_spec=True)
            return [self.placed(_reworded(m) if m.key in values else m) for m in mistakes]
        config = self._without_idle_tuning(config)
        # The kinds' checks may count on layers that fit, and on sizes that can be tried out.
        mistakes = [*config.check_layers()] or [*size_mistakes(config)] or [*config.check()]
        if not config.evaluation.tuning_streams and self._is_tuned(config):
            why = "must be 1 or more, because tuning has to choose among the grid's points"
            mistakes.append(Mistake.at("evaluation.tuning_streams", why))
        return list(map(self.placed, mistakes)) or config

    def _is_tuned(self, config: RunConfig) -> bool:
        """Return whether analysis will choose among this pair's points by their tuning scores."""
        stored = config.model_dump(mode="json", include={"dataset"})
        return any(
            (axis.role or role_of(_axis_name(axis.key), stored)) == "hyperparameter"
            for axis in self.search.axes
        )

    def _without_idle_tuning(self, config: RunConfig) -> RunConfig:
        """Drop tuning that chooses nothing. A pretrained arm keeps it, to choose among arms."""
        protocol = config.evaluation
        if protocol.reset != "network" or protocol.widen or self._is_tuned(config):
            return config
        if any(len(candidates) > 1 for candidates in config.online.searched().values()):
            return config
        return config.model_copy(update={"evaluation": protocol._changed({"tuning_streams": 0})})

    def placed(self, mistake: Mistake) -> Mistake:
        """Return the mistake at the key where the spec wrote it, or where that would belong."""
        return Mistake(self.spec_key(mistake.key), mistake.message)

    def spec_key(self, key: Key) -> Key:
        if key[0] in OVERRIDES:
            return (key[0], getattr(self, str(key[0])), *key[1:])
        # It belongs to the last table that writes as much of the key as the run has.
        written = max(n for n in range(len(key) + 1) if holds(self.table, key[:n]))
        arms = [("online", self.online), ("pretrain", self.pretrain)] if written > 1 else []
        overriding = (arm for arm in arms if holds(self.document.table, (*arm, *key[:written])))
        return (*next(overriding, ()), *key)


def idle_search_keys(pairs: Sequence[Pair]) -> Iterator[Mistake]:
    """Yield `draws` and `exclude` entries that act in none of an arm's pairs, or leave no point."""
    matching = {pair.spec_key(key) for pair in pairs for key in pair.search.matching_exclusions()}
    for group in OVERRIDES:
        for label in dict.fromkeys(getattr(pair, group) for pair in pairs):
            searches = [pair.search for pair in pairs if getattr(pair, group) == label]
            arm = searches[0].arms[group]
            drawn = (s.drawn_by(axis) for s in searches for axis in s.axes if axis.is_drawn)
            if (arm.draws or 1) > 1 and group not in drawn:
                fix = "Write one as in { log_uniform = [1e-4, 0.1] }, or set draws = 1"
                yield Mistake((group, label, "draws"), f"no setting of this arm is drawn. {fix}")
            names = [name for search in searches for name in search.names_in(group)]
            for position, entry in enumerate(arm.exclude):
                if (key := (group, label, "exclude", position)) not in matching:
                    yield Mistake(key, _why_nothing_matches(entry, names))
    for pair in pairs:
        if next(pair.search.points(), None) is None:
            group = "online" if pair.search.arms["online"].exclude else "pretrain"
            message = f"leaves no point of {pair.pretrain}/{pair.online}"
            yield pair.placed(Mistake((group, "exclude"), message))


def _why_nothing_matches(entry: Table, names: Sequence[str]) -> str:
    if not entry:
        return "is empty. Give the values of the axes to leave out"
    for name, _ in flattened(entry, names):
        if name not in names:
            return f"matches nothing, because {name} is no axis. {suggest(name, names)}".strip()
    return "matches nothing: no point has these values"


def _axis_name(key: Key) -> str:
    return dotted(key).removeprefix("pretrain.")


def _reworded(mistake: Mistake) -> Mistake:
    """Return the mistake with other advice if a grid of single values stands for a list."""
    if ONE_VALUE_FIX in mistake.message:
        fix = "Write the list without `grid`, or give the grid a list for each point"
        return Mistake(mistake.key, f"takes a list. {fix}")
    return mistake
