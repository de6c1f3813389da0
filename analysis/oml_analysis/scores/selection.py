"""Choose a grid point for each pair of arms and condition. Reported scores never choose."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from oml_analysis.reading.study import StudyResults
from oml_analysis.scores.conditions import (
    Condition,
    Settings,
    as_key,
    condition_settings,
    conditions,
)
from oml_analysis.scores.points import PointResults, grid_points, grouped


@dataclass(frozen=True)
class Selection:
    points: list[PointResults]
    """Every grid point with a finished run."""
    rivals: dict[PointResults, int]
    """The best point of each pair of arms under each condition, and of how many it is the best."""
    settings: dict[PointResults, Settings]
    """Those that decide each point's condition."""
    unfinished_pairs: set[tuple[str, str]]

    @cached_property
    def selected(self) -> list[PointResults]:
        return list(self.rivals)

    @cached_property
    def conditions(self) -> list[Condition]:
        return self.by_condition(self.selected)

    def by_condition(self, points: Iterable[PointResults]) -> list[Condition]:
        return conditions({point: self.settings[point] for point in points})

    def own_condition(self, point: PointResults) -> Settings:
        """The settings that tell a point's condition from the study's others."""
        telling = {key for condition in self.conditions for key in condition.settings}
        return {key: value for key, value in self.settings[point].items() if key in telling}

    def is_provisional(self, point: PointResults) -> bool:
        """Whether runs that are still to come may change this pair's numbers or its choice."""
        return (point.pretrain, point.online) in self.unfinished_pairs


def select(study: StudyResults) -> Selection:
    points = grid_points(study)
    settings = condition_settings(points)
    rivals = grouped(points, lambda point: (point.pretrain, point.online, as_key(settings[point])))
    unfinished = {(run.entry["pretrain"], run.entry["online"]) for run in study.unfinished}
    return Selection(
        points, {best(some): len(some) for some in rivals.values()}, settings, unfinished
    )


def best(rivals: Iterable[PointResults]) -> PointResults:
    """The point with the best tuning score among those that compare fairly. Ties go to the first.

    No point wins by tuning on test tasks, by one lucky seed, or by stopping at an easier count.
    """

    def merit(point: PointResults) -> tuple[bool, int, int, float]:
        score = point.sign * point.tuning_score
        return (
            point.tuned_on == "validation",
            len(point.runs),
            int(point.learned[-1]),
            -math.inf if math.isnan(score) else score,
        )

    return max(rivals, key=merit)
