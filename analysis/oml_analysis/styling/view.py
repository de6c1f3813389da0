"""A study as a style shows it. Every figure and table is made from one of these."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oml_analysis.reading.private_paths import without_private_paths
from oml_analysis.reading.study import GROUPS, Group, StudyResults, as_text
from oml_analysis.scores.points import PointResults
from oml_analysis.scores.selection import select
from oml_analysis.styling.lines import LineLook, line_looks
from oml_analysis.styling.names import PROPER_NAMES, Labelled
from oml_analysis.styling.style import Style
from oml_runner.core.errors import InputError
from oml_runner.study.storage.store import ManifestRun


class View:
    def __init__(self, study: StudyResults, style: Style | None = None) -> None:
        self.style = style or Style()
        study = without_private_paths(study)
        self.whole = select(study)
        """The selection among all arms, shown or not."""
        self.study = _shown_part(study, self.style)
        self.selection = self.whole if self.study is study else select(self.study)
        self.selected = self.selection.selected
        # From all arms, so that hiding one changes no other's colour.
        self._looks = {}
        for group in GROUPS:
            kinds: dict[str, str | None] = dict.fromkeys(study.labels(group))
            for point in reversed(self.whole.selected):
                kinds[point.label(group)] = point.method if group == "pretrain" else point.learner
            self._looks[group] = line_looks(group, kinds, self.style.arms(group))

    def look(self, group: Group, label: str) -> LineLook:
        return self._looks[group][label]

    def name(self, group: Group, label: str) -> Labelled:
        own = self.style.arms(group).get(label)
        return Labelled(label, (own and own.name) or PROPER_NAMES[group].get(label, label))

    def arms(self, point: PointResults) -> tuple[Labelled, Labelled]:
        return self.name("pretrain", point.pretrain), self.name("online", point.online)

    def pair(self, point: PointResults) -> Labelled:
        return Labelled(point.name, " / ".join(arm.shown for arm in self.arms(point)))

    def setting(self, key: str) -> str:
        return self.style.settings.get(key, key)

    def settings(self, values: Mapping[str, Any]) -> Labelled:
        plain = " ".join(f"{key}={as_text(value)}" for key, value in values.items())
        short = {key: self.style.settings.get(key, _last_word(key, values)) for key in values}
        shown = ", ".join(f"{short[key]} = {as_text(value)}" for key, value in values.items())
        return Labelled(plain, shown)

    def point(self, point: PointResults) -> str:
        """Its arms, and its condition if the study has several."""
        condition = self.settings(self.selection.own_condition(point)).shown
        return ", ".join(filter(None, [self.pair(point).shown, condition]))


def _last_word(key: str, others: Mapping[str, Any]) -> str:
    """`train_samples` for `evaluation.train_samples`, unless that would be ambiguous."""
    word = key.rpartition(".")[2]
    is_clear = word != "kind" and sum(other.rpartition(".")[2] == word for other in others) == 1
    return word if is_clear else key


def _shown_part(study: StudyResults, style: Style) -> StudyResults:
    """A list that names none of the study's arms is meant for another study."""
    order = {
        # Combining studies may have added an origin to a label.
        group: [
            label
            for shown in style.shown(group)
            for label in study.labels(group)
            if label == shown
            or (shown not in study.labels(group) and label.startswith(f"{shown} ("))
        ]
        for group in GROUPS
    }
    if not any(order.values()):
        return study
    order = {group: order[group] or study.labels(group) for group in GROUPS}

    def is_shown(entry: ManifestRun) -> bool:
        return all(entry[group] in order[group] for group in GROUPS)

    def rank(entry: ManifestRun) -> list[int]:
        return [order[group].index(entry[group]) for group in GROUPS]

    if not any(map(is_shown, study.entries)):
        raise InputError(f"The style's `show` leaves no pair of arms in {study.name}.")
    return replace(
        study,
        entries=sorted(filter(is_shown, study.entries), key=rank),
        runs=sorted((r for r in study.runs if is_shown(r.entry)), key=lambda r: rank(r.entry)),
        unfinished=[run for run in study.unfinished if is_shown(run.entry)],
    )
