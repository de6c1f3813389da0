"""The measures of continual learning that come from each task's score along a stream."""

import math

import numpy as np

from oml_analysis.scores.intervals import Band, Estimate, Floats, mean, t_estimate
from oml_analysis.scores.points import PointResults


def measures(point: PointResults) -> dict[str, Estimate]:
    """Return the measures under their names in continual.csv."""
    at_the_end = mean(point.stack("final_task_score"), axis=2)
    of_seeds = [along_the_stream(scores, point.sign) for scores in point.stack("forgetting")]
    incremental, forgetting, transfer = zip(*of_seeds, strict=True)
    score = "error" if point.is_regression else "accuracy"
    found = {
        f"average_{score}": point.band(at_the_end[..., None]).at(0),
        f"incremental_{score}": t_estimate(incremental, point.limits),
        "forgetting": t_estimate(forgetting),
        "backward_transfer": t_estimate(transfer),
    }
    if point.has("anytime_score"):
        # NaN pads the streams that end early. A stream that diverged has a score, the worst.
        of_streams = [np.nanmean(run.arrays["anytime_score"], axis=1) for run in point.runs]
        found[f"anytime_{score}"] = point.band(np.stack(of_streams)[..., None]).at(0)
    return found


def anytime_curve(point: PointResults) -> tuple[Floats, Band]:
    """Return the samples shown and the score, at each moment that all streams reach."""
    places = [run.arrays["anytime_samples"] for run in point.runs]
    moments = min(np.isfinite(samples).all(axis=0).sum() for samples in places)
    scores = np.stack([run.arrays["anytime_score"][:, :moments] for run in point.runs])
    return mean([samples[:, :moments] for samples in places], (0, 1)), point.band(scores)


def along_the_stream(scores: Floats, sign: int) -> tuple[float, float, float]:
    """Return the incremental average, forgetting and backward transfer of `scores[count, task]`.

    A task is NaN until it is learned. `sign` is -1 if the scores are errors.
    """
    is_scored = ~np.isnan(scores)
    if len(scores) == 1 or not is_scored.any(axis=1).all():
        # There is only a last row, as after any shuffled stream.
        return math.nan, math.nan, math.nan
    incremental = float(mean([mean(row[~np.isnan(row)], 0) for row in scores], 0))
    # Only the newest task at each count was scored before it could be forgotten.
    newest = np.count_nonzero(is_scored[:-1], axis=1) - 1
    merit = sign * scores[:, newest].astype(np.float64)
    first = merit.diagonal()
    peak, last = np.nanmax(merit[:-1], axis=0), merit[-1]
    with np.errstate(invalid="ignore"):
        return incremental, float(mean(peak - last, 0)), float(mean(last - first, 0))
