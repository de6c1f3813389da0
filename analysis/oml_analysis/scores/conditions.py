"""Conditions: the settings that change the question, so that tuning never chooses among them."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from oml_analysis.reading.study import flattened
from oml_analysis.scores.points import PointResults
from oml_runner.core.own.reference import names_code
from oml_runner.study.roles import SCENARIO, sets_scenario, settings_of_the_test
from oml_runner.study.spec.axes import comparable

Settings = dict[str, Any]

_SHARED_TABLES = ("dataset.", "model.", "evaluation.")


class Condition(NamedTuple):
    settings: Settings
    """The settings that tell it from the others. The only condition of a study has none."""
    points: list[PointResults]
    """The points that can be compared under it."""


def condition_settings(points: Sequence[PointResults]) -> dict[PointResults, Settings]:
    """Return what each point is tested on, then its value on each of the study's condition axes."""
    axes = {p: {a: v for a, v in p.axes.items() if p.is_condition(a)} for p in points}
    values = {(axis, comparable(value)) for own in axes.values() for axis, value in own.items()}

    def of(point: PointResults) -> Settings:
        # The streams' data is the same question under `dataset` and `evaluation.dataset`.
        settings = {
            re.sub(r"^(evaluation\.)?dataset\.", "streams.", key): value
            for key, value in settings_of_the_test(point.config).items()
            if key in axes[point] or key not in point.axes
        }
        if not names_code(point.dataset):
            settings["streams.data"] = point.runs[0].attributes.get("data_fingerprint")
        # An arm that fixes an axis's key at one of its values belongs under that value alone.
        for key, value in flattened(point.config) if values else ():
            is_fixed = key.startswith(_SHARED_TABLES) and key not in point.axes
            if is_fixed and (key, comparable(value)) in values:
                settings[key] = value
        others = {k: v for k, v in (settings | axes[point]).items() if not sets_scenario(k)}
        return scenario_settings(point) | others

    return {point: of(point) for point in points}


def scenario_settings(point: PointResults) -> Settings:
    """Return the scenario as it was run, whichever way the spec came to write it."""
    code = point.runs[0].attributes.get("scenario_code")
    return {SCENARIO: point.scenario} | ({f"{SCENARIO}.code": code} if code else {})


def as_key(settings: Settings) -> frozenset[tuple[str, object]]:
    return frozenset((key, comparable(value)) for key, value in settings.items())


def conditions(settings: Mapping[PointResults, Settings]) -> list[Condition]:
    """Group the points by condition. An arm that lacks an axis is under each of its values."""
    keys = {point: as_key(of_point) for point, of_point in settings.items()}
    distinct = {key: settings[point] for point, key in keys.items()}
    fullest = {key: s for key, s in distinct.items() if not any(key < other for other in distinct)}
    axes = {SCENARIO, *(axis for point in settings for axis in point.axes)}
    telling = _telling_keys(list(fullest.values()), axes)
    names = {key: {k: v for k, v in full.items() if k in telling} for key, full in fullest.items()}
    return [Condition(names[key], [p for p in settings if keys[p] <= key]) for key in fullest]


def _telling_keys(every: Sequence[Settings], axes: Collection[str]) -> set[str]:
    """Return the axes that differ, and as few other keys as tell the conditions apart."""

    def groups(keys: Collection[str]) -> int:
        return len({as_key({k: v for k, v in s.items() if k in keys}) for s in every})

    keys = list(dict.fromkeys(key for settings in every for key in settings))
    telling = {key for key in keys if key in axes and groups([key]) > 1}
    for key in keys:
        # A condition that lacks all the keys so far needs one that it can be named by.
        nameless = any(key in s and not telling & s.keys() for s in every) and groups([key]) > 1
        if nameless or groups({*telling, key}) > groups(telling):
            telling.add(key)
    return telling
