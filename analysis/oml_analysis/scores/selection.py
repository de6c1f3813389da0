"""Choose each pair of arms' grid point by its tuning score. Reported scores never choose."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from oml_analysis.reading.study import StudyResults
from oml_analysis.scores.points import PointResults, grid_points, grouped


@dataclass(frozen=True)
class Selection:
    points: list[PointResults]
    """Every grid point with a finished run."""
    selected: list[PointResults]
    """The best point of each pair of arms."""
    unfinished_pairs: set[tuple[str, str]]

    def is_provisional(self, point: PointResults) -> bool:
        """Whether runs that are still to come may change this pair's numbers or its choice."""
        return (point.pretrain, point.online) in self.unfinished_pairs


def select(study: StudyResults) -> Selection:
    points = grid_points(study)
    pairs = grouped(points, lambda point: (point.pretrain, point.online))
    unfinished = {(run.entry["pretrain"], run.entry["online"]) for run in study.unfinished}
    return Selection(points, [best(rivals) for rivals in pairs.values()], unfinished)


def best(rivals: Iterable[PointResults]) -> PointResults:
    """The point with the best tuning score among those that compare fairly. Ties go to the first.

    No point wins by tuning on test tasks, by one lucky seed, or by stopping at an easier count.
    """

    def merit(point: PointResults) -> tuple[bool, int, int, float]:
        score = -point.tuning_score if point.is_regression else point.tuning_score
        return (
            point.tuned_on == "validation",
            len(point.runs),
            int(point.learned[-1]),
            -math.inf if math.isnan(score) else score,
        )

    return max(rivals, key=merit)
