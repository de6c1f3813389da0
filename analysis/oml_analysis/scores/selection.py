"""Choose a grid point for each pair of arms and condition. Reported scores never choose."""

import math
from collections.abc import Iterable

from oml_analysis.reading.study import StudyResults, arms_of
from oml_analysis.scores.conditions import Condition, Settings, condition_settings, conditions
from oml_analysis.scores.points import PointResults, grid_points, grouped
from oml_runner.study.spec.axes import comparable


class Selection:
    def __init__(self, study: StudyResults) -> None:
        self.points = grid_points(study)
        self.settings = settings = condition_settings(self.points)
        """The settings that decide each point's condition."""
        rivals = grouped(self.points, lambda p: (p.pretrain, p.online, comparable(settings[p])))
        self.rivals = {best(some): len(some) for some in rivals.values()}
        """The best point of each pair of arms and condition, and of how many it is the best."""
        self.selected = list(self.rivals)
        self.conditions = self.by_condition(self.selected)
        waiting = {arms_of(run.entry) for run in study.unfinished}
        self.provisional = {p for p in self.points if (p.pretrain, p.online) in waiting}
        """The points whose numbers or choice may change with the runs that are still to come."""

    def by_condition(self, points: Iterable[PointResults]) -> list[Condition]:
        return conditions({point: self.settings[point] for point in points})

    def own_condition(self, point: PointResults) -> Settings:
        """Return the settings that tell a point's condition from the study's others."""
        telling = {key for condition in self.conditions for key in condition.settings}
        return {key: value for key, value in self.settings[point].items() if key in telling}


def best(rivals: Iterable[PointResults]) -> PointResults:
    """Return the first point with the best tuning score, among those that compare fairly.

    No point wins by tuning on test tasks, by one lucky seed, or by stopping at an easier count.
    """

    def merit(point: PointResults) -> tuple[bool, int, int, float]:
        score = -math.inf if math.isnan(point.tuning_score) else point.sign * point.tuning_score
        return point.tuned_on == "validation", len(point.runs), int(point.learned[-1]), score

    return max(rivals, key=merit)
