"""A study as a style shows it. Every figure and table is made from one of these."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from more_itertools import flatten

from oml_analysis.reading.private_paths import without_private_paths
from oml_analysis.reading.study import GROUPS, Group, StudyResults, as_text, settings_text
from oml_analysis.scores.baseline import Baseline, baselines_named, default_baseline
from oml_analysis.scores.comparisons import Comparison, compare_arms, run_tests, testable_pairs
from oml_analysis.scores.points import PointResults, Unit, grouped
from oml_analysis.scores.selection import Selection
from oml_analysis.styling.lines import Look, line_looks
from oml_analysis.styling.names import Labelled, marked, readable
from oml_analysis.styling.style import Style
from oml_runner.core.errors import InputError
from oml_runner.study.roles import SCENARIO

_MOST_NAMED = 6
_INTERVALS: dict[Unit, str] = {
    "seeds": "across seeds",
    "independent streams": "across streams, each of which draws its own weights",
    "streams": "across the streams of one seed, which hold for that seed's weights alone and "
    "can't tell methods apart",
}


class View:
    def __init__(self, study: StudyResults, style: Style) -> None:
        self.style = style
        study = without_private_paths(study)
        self.whole = Selection(study)
        """The selection among all arms, shown or not."""
        self.study = _shown_part(study, self.style)
        self.selection = self.whole if self.study is study else Selection(self.study)
        self.selected = self.selection.selected
        self._compared = [condition.points for condition in self.selection.conditions]
        self.tests = testable_pairs(self._compared)
        """How many tests each p-value is corrected for."""
        self.has_pretraining = any(point.is_pretrained for point in self.whole.points)
        self.names_pretraining = self.has_pretraining or len(study.labels("pretrain")) > 1
        """False if the only pretraining arm is no pretraining, and so goes without saying."""
        sharing = [point for point in self.selected if not point.has_independent_streams]
        self.representations = sharing if self.has_pretraining else []
        """The selected points whose stored features say something about pretraining."""
        # Looks are dealt to all arms, so that hiding one changes no other's colour.
        self._looks = {}
        for group in GROUPS:
            kinds: dict[str, str | None] = dict.fromkeys(study.labels(group))
            for point in reversed(self.whole.selected):
                kinds[point.label(group)] = point.method if group == "pretrain" else point.learner
            self._looks[group] = line_looks(group, kinds, self.style)

    @cached_property
    def comparisons(self) -> list[list[Comparison]]:
        """The listed pairs under each condition."""
        return compare_arms(self._compared)

    @cached_property
    def baseline(self) -> Baseline | None:
        """The style's baseline, or else the default. It is None if no shown arm is that."""
        if self.style.baseline is None:
            return default_baseline(self._compared)
        return next(iter(baselines_named(self.style.baseline, self.study.entries)), None)

    @cached_property
    def differences(self) -> list[list[Comparison]]:
        """Each pair of arms against its baseline, under each condition."""
        base = self.baseline
        found = [list(base.comparisons(points)) if base else [] for points in self._compared]
        run_tests(list(flatten(found)), list(flatten(self.comparisons)), self.tests)
        return found

    def look(self, group: Group, label: str) -> Look:
        return self._looks[group][label]

    def name(self, group: Group, label: str) -> Labelled:
        own = self.style.arms(group).get(label)
        return Labelled(label, (own and own.name) or readable(group, label))

    def arms(self, point: PointResults) -> tuple[Labelled, Labelled]:
        return self.name("pretrain", point.pretrain), self.name("online", point.online)

    def pair(self, point: PointResults) -> Labelled:
        arms = self.arms(point)[0 if self.names_pretraining else 1 :]
        return Labelled(point.name, " / ".join(arm.shown for arm in arms))

    def setting(self, key: str) -> str:
        return self.style.settings.get(key, key)

    def settings(self, values: Mapping[str, Any]) -> Labelled:
        names = {key: self.style.settings.get(key, _last_word(key, values)) for key in values}
        shown = (v if k == SCENARIO else f"{names[k]} = {as_text(v)}" for k, v in values.items())
        return Labelled(settings_text(values), ", ".join(shown))

    def condition(self, point: PointResults) -> Labelled:
        return self.settings(self.selection.own_condition(point))

    def point(self, point: PointResults) -> str:
        """Name the point's arms, and its condition if the study has several."""
        return ", ".join(filter(None, [self.pair(point).shown, self.condition(point).shown]))

    def intervals(self, points: Sequence[PointResults]) -> str:
        """Return the end of a caption that says what the intervals cover, and what they omit."""
        units = grouped(points, lambda point: point.interval_unit)
        usual, *others = [unit for unit in _INTERVALS if unit in units] or list(_INTERVALS)[:1]
        text = f"95% Student's t intervals {_INTERVALS[usual]}"
        for unit in others:
            text += f". Those of {self.listed(units[unit])} are {_INTERVALS[unit]}"
        if usual != "streams" and (fixed := [p for p in points if p.starts_from_fixed_weights]):
            some = f"The seeds of {self.listed(fixed)}"
            text += f". {'All seeds' if len(fixed) == len(points) else some} start from the same "
            text += "pretrained weights, which leaves out the variation between pretrainings"
        return text

    def listed(self, points: Sequence[PointResults]) -> str:
        names = list(dict.fromkeys(marked(self.pair(p), [p]).shown for p in points))
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more


def _last_word(key: str, others: Mapping[str, Any]) -> str:
    """Return `train_samples` for `evaluation.train_samples`, unless that would be ambiguous."""
    word = key.rpartition(".")[2]
    is_clear = word != "kind" and sum(other.rpartition(".")[2] == word for other in others) == 1
    return word if is_clear else key


def _shown_part(study: StudyResults, style: Style) -> StudyResults:
    """Keep the arms that the style shows. A list that names none is meant for another study."""
    named = {group: _named_labels(study.labels(group), style.shown(group)) for group in GROUPS}
    if not any(named.values()):
        return study
    order = {group: named[group] or study.labels(group) for group in GROUPS}
    shown = [run for run in study.outcomes if all(run.entry[g] in order[g] for g in GROUPS)]
    if not shown:
        raise InputError(f"The style's `show` leaves no pair of arms in {study.name}.")
    shown.sort(key=lambda run: [order[group].index(run.entry[group]) for group in GROUPS])
    return replace(study, outcomes=shown)


def _named_labels(labels: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the labels that the names stand for. Combining studies may have added an origin."""
    return [
        label
        for name in names
        for label in labels
        if label == name or (name not in labels and label.startswith(f"{name} ("))
    ]
