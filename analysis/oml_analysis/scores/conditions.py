"""Conditions: the settings that change the question, so that tuning never chooses among them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oml_analysis.reading.study import flattened
from oml_analysis.scores.points import PointResults
from oml_runner.core.own.reference import names_code
from oml_runner.study.roles import settings_of_the_test

Settings = dict[str, Any]

_SHARED_TABLES = ("dataset.", "model.", "evaluation.")


@dataclass(frozen=True)
class Condition:
    settings: Settings
    """Those that tell it from the others. Empty if it is the only one."""
    points: list[PointResults]
    """The points that can be compared under it."""


def condition_settings(points: Sequence[PointResults]) -> dict[PointResults, Settings]:
    """What each point is tested on, then its value on each of the study's condition axes."""
    values: dict[str, list[Any]] = {}
    for point in points:
        for axis in filter(point.is_condition, point.axes):
            if point.axes[axis] not in values.setdefault(axis, []):
                values[axis].append(point.axes[axis])

    def of(point: PointResults) -> Settings:
        test = settings_of_the_test(point.config)
        # An arm that fixes such a key at one of its values belongs under that value alone.
        fixed = {
            key: value
            for key, value in (flattened(point.config) if values else ())
            if key.startswith(_SHARED_TABLES) and value in values.get(key, ())
        }
        fixed = {key: value for key, value in fixed.items() if key not in point.axes}
        own = {axis: value for axis, value in point.axes.items() if point.is_condition(axis)}
        # The streams' data is the same question under `dataset` and `evaluation.dataset`.
        streams = {
            key.removeprefix("evaluation.").replace("dataset.", "streams.", 1)
            if "dataset." in key
            else key: value
            for key, value in test.items()
            if key in own or key not in point.axes
        }
        if not names_code(point.dataset):
            streams["streams.data"] = point.runs[0].attributes.get("data_fingerprint")
        return streams | fixed | own

    return {point: of(point) for point in points}


def as_key(settings: Settings) -> frozenset[tuple[str, str]]:
    return frozenset((key, json.dumps(value, sort_keys=True)) for key, value in settings.items())


def conditions(settings: Mapping[PointResults, Settings]) -> list[Condition]:
    """In the order of their first points. An arm that lacks an axis is under each of its values."""
    keys = {point: as_key(of_point) for point, of_point in settings.items()}
    distinct = {key: settings[point] for point, key in keys.items()}
    fullest = {key: s for key, s in distinct.items() if not any(key < other for other in distinct)}
    axes = dict.fromkeys(axis for point in settings for axis in point.axes)
    telling = _telling_keys(list(fullest.values()), axes)
    return [
        Condition(
            {name: value for name, value in full.items() if name in telling},
            [point for point in settings if keys[point] <= key],
        )
        for key, full in fullest.items()
    ]


def _telling_keys(every: Sequence[Settings], axes: Collection[str]) -> set[str]:
    """The axes that differ, and as few other keys as tell the conditions apart."""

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
