"""The top level of a spec, checked before any grid is expanded: its tables, arms and grids."""

import copy
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, ValidationError

from oml_runner.core.errors import suggest
from oml_runner.core.mistakes import Mistake
from oml_runner.core.settings import Choices, Positive, Settings
from oml_runner.io.toml_file import Table, dotted, holds
from oml_runner.study.spec import axes
from oml_runner.study.spec.document import Document
from oml_runner.study.spec.explaining import explain
from oml_runner.study.spec.keys import OVERRIDES, models_of
from oml_runner.study.spec.search import ArmSearch

MAX_ARMS = 200
MAX_LABEL_LENGTH = 100

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Arms = Annotated[dict[str, Table], Field(min_length=1, max_length=MAX_ARMS)]

_FROM_SCRATCH = {"scratch": {"kind": "scratch"}}


class Outline(Settings):
    """The top level of a spec."""

    description: str = ""
    """What the study is for, shown in its report."""
    seeds: Choices[Seed] = Field(default=[0])
    """Every arm and grid point runs once for each seed."""
    checkpoint_seconds: Positive = 60.0
    """Time between checkpoints. It is no part of any id."""
    dataset: Table
    """The data set that the arms share."""
    model: Table
    """The network that the arms share."""
    evaluation: Table = Field(default={})
    """The protocol that the arms share."""
    pretrain: Arms = Field(default=_FROM_SCRATCH)
    """The pretraining arms, by label. Each may override `dataset`, `model` and `evaluation`.
    Without any, each stream learns from its own random weights."""
    online: Arms
    """The online arms, by label. Each may override `evaluation`, and name its arms with `on`."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Yield the labels of each pretraining arm and of an online arm that evaluates it."""
        for pretrain in self.pretrain:
            for online, arm in self.online.items():
                if pretrain in arm.get("on", self.pretrain):
                    yield pretrain, online


def read_outline(document: Document) -> Outline:
    table = document.table
    if "pretrain" not in table:
        table["pretrain"] = copy.deepcopy(_FROM_SCRATCH)
        if isinstance(protocol := table.setdefault("evaluation", {}), dict):
            protocol.setdefault("reset", "network")
    document.refuse(_layout_mistakes(table))
    try:
        outline = Outline.model_validate(table)
    except ValidationError as error:
        mistakes = explain(error, Outline, table, in_spec=True)
        # A misspelt `extends` leaves whole tables missing, which need no messages of their own.
        written = [mistake for mistake in mistakes if holds(table, mistake.key)]
        document.refuse(written or mistakes)
    document.refuse([*_arm_mistakes(table), *_pairing_mistakes(outline), *_lone_zips(document)])
    return outline


def _layout_mistakes(table: Table) -> Iterator[Mistake]:
    for group in OVERRIDES:
        arms = table[group] if isinstance(table.get(group), dict) else {}
        if loose := [name for name, value in arms.items() if not isinstance(value, dict | list)]:
            labels = (name for name, value in arms.items() if isinstance(value, dict))
            example = dotted((group, next(labels, "LABEL"), loose[0]))
            yield Mistake((group, loose[0]), f"needs an arm's label, as in {example}")
    for key, axis in axes.written_axes(table):
        if not key or (len(key) == 1 and key[0] in OVERRIDES):
            name = (*key, str(axes.form_of(axis)))
            yield Mistake(name, "this name is kept for grids, which go on single keys")
        elif key[0] in ("seeds", "description", "checkpoint_seconds"):
            yield Mistake(key, "can't be a grid. Write it plainly, as in seeds = [0, 1, 2]")
        elif len(key) == 1 or (len(key) == 2 and key[0] in OVERRIDES):
            yield Mistake(key, "a whole table can't be a grid. Put the grid on one of its keys")
        elif message := axes.axis_mistake(axis):
            yield Mistake(key, message)


def _arm_mistakes(table: Table) -> Iterator[Mistake]:
    for group, overridable in OVERRIDES.items():
        for label, arm in table[group].items():
            if not (label.strip() and label.isprintable() and len(label) <= MAX_LABEL_LENGTH):
                rule = f"a label must be 1 to {MAX_LABEL_LENGTH} visible characters"
                yield Mistake((group, label), rule)
            elif "kind" not in arm:
                yield Mistake((group, label), _why_no_kind(group, label, table[group]))
            for name in overridable:
                if not isinstance(arm.get(name, {}), dict) or axes.is_axis(arm.get(name)):
                    yield Mistake((group, label, name), "should be a table of keys to override")
            try:
                ArmSearch.model_validate(arm)
            except ValidationError as error:
                for mistake in explain(error, ArmSearch, arm):
                    yield Mistake((group, label, *mistake.key), mistake.message)


def _lone_zips(document: Document) -> Iterator[Mistake]:
    """Yield zip names that occur once, since a misspelt one would multiply its axes."""
    # Overridden axes count too, so that `--set` can fix one of them.
    every_axis = (found for _, table in document.origins for found in axes.written_axes(table))
    written = {(key, str(axis.get("zip", ""))) for key, axis in every_axis}
    for axis in axes.find_axes(document.table):
        if axis.zip and not any(name == axis.zip and key != axis.key for key, name in written):
            fix = suggest(axis.zip, {name for _, name in written} - {axis.zip, ""})
            yield Mistake(axis.key, f"no other axis has zip = {axis.zip!r}. {fix}".strip())


def _why_no_kind(group: str, label: str, arms: Table) -> str:
    """Explain an arm without a kind, which is often an override under a misspelt label."""
    for name, value in arms[label].items():
        if name not in OVERRIDES[group] and holds(value, ("kind",)):
            return f"a label with a dot needs quotes: [{dotted((group, f'{label}.{name}'))}]"
    kinds = ", ".join(models_of(group))
    if others := [other for other, arm in arms.items() if "kind" in arm]:
        new = f"A new arm needs a kind: {kinds}"
        return f"no arm has this label and a kind. {suggest(label, others)} {new}"
    return f"needs a kind. Choose from: {kinds}"


def _pairing_mistakes(outline: Outline) -> list[Mistake]:
    mistakes = []
    for label, arm in outline.online.items():
        key, on = ("online", label, "on"), arm.get("on", list(outline.pretrain))
        if not (isinstance(on, list) and on and all(isinstance(name, str) for name in on)):
            mistakes.append(Mistake(key, 'should list pretraining arms, as in ["oml"]'))
        elif unknown := [name for name in on if name not in outline.pretrain]:
            fix = suggest(unknown[0], outline.pretrain)
            mistakes.append(Mistake(key, f"no arm is labelled {unknown[0]!r}. {fix}"))
    if mistakes:
        return mistakes
    evaluated = {pretrain for pretrain, _ in outline.pairs()}
    idle = (n for n, arm in outline.pretrain.items() if n not in evaluated and "kind" in arm)
    message = "no online arm evaluates it. Add it to an `on` list"
    return [Mistake(("pretrain", label), message) for label in idle]
