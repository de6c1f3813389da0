"""Add candidates beyond and between those of a list, as long as the tuning scores ask for it.

Level scores don't show that the best rate has been found: SGD scores alike at all rates that are
far too large, and also at all that are far too small. So an end of the list is left alone only
where its score has collapsed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from oml_runner.learners.base import MAX_CANDIDATES

Candidate = dict[str, float]

_NOTICEABLE_ACCURACY = 0.02
_NOTICEABLE_ERROR_RATIO = 1.1
_FIRST_PROBE = 100.0
# The widest ratio between two neighbours that is left unsplit. Each is a little above the round
# number, because values are rounded to two digits.
_BESIDE_THE_BEST, _ON_A_SLOPE, _BETWEEN_EQUALS = 2.2, 11.0, 110.0


def further_candidates(
    candidates: Sequence[Candidate],
    scores: NDArray[np.float64],
    bounds: Mapping[str, Sequence[float]],
    sign: int,
) -> list[Candidate]:
    """Return what to try next, after `scores[count, candidate]`. `sign` is -1 for errors.

    Each new candidate differs from a best one in one setting.
    """
    further = []
    for name, (low, high) in bounds.items():
        setting = np.array([candidate[name] for candidate in candidates])
        values = sorted({candidate[name] for candidate in candidates})
        is_whole = all(type(value) is int for value in values)
        tried = set(values)
        for merits in sign * scores:
            by_value = {v: sign * float(merits[setting == v].max()) for v in values if v > 0}
            for exact in _promising_values(by_value, low, high, sign):
                value = min(max(float(f"{exact:.2g}"), low), high)
                if (value := max(1, round(value)) if is_whole else value) not in tried:
                    tried.add(value)
                    further.append(candidates[merits.argmax()] | {name: value})
    return further if len(candidates) + len(further) <= MAX_CANDIDATES else []


def _promising_values(
    scores: Mapping[float, float], low: float, high: float, sign: int
) -> Iterator[float]:
    """Yield values to try of one setting. `scores` has each tried value's best, in order."""
    if not scores:
        yield from (low, high)
        return
    pick_best = max if sign > 0 else min
    if (best := pick_best(scores.values())) == (1 if sign > 0 else 0):
        return

    def differ(one: float, other: float) -> bool:
        if sign > 0:
            return abs(one - other) > _NOTICEABLE_ACCURACY
        return max(one, other) > _NOTICEABLE_ERROR_RATIO * min(one, other)

    def has_collapsed(score: float) -> bool:
        return differ(score, best) and (score < best / 2 if sign > 0 else score > 2 * best)

    smallest, largest = min(scores), max(scores)
    if smallest > low and not has_collapsed(scores[smallest]):
        yield from _probes(smallest, low)
    if largest < high and not has_collapsed(scores[largest]):
        yield from _probes(largest, high)
    level = sum(not differ(score, best) for score in scores.values())
    for (left, at_left), (right, at_right) in pairwise(scores.items()):
        better = pick_best(at_left, at_right)
        if differ(at_left, at_right) and not has_collapsed(better):
            widest = _ON_A_SLOPE if differ(better, best) else _BESIDE_THE_BEST
        elif level in (2, len(scores)) and not differ(better, best):
            # A peak may hide between its two flanks, or anywhere if nothing has been learned.
            widest = _BETWEEN_EQUALS
        else:
            continue
        if right / left > widest and low <= (middle := math.sqrt(left * right)) <= high:
            yield middle


def _probes(value: float, bound: float) -> Iterator[float]:
    """Go from `value` to `bound` in strides that keep growing, as in 1e-7, 1e-11, 1e-19."""
    stride = _FIRST_PROBE if bound > value else 1 / _FIRST_PROBE
    while (bound / (value := value * stride) > 1) == (stride > 1):
        yield value
        stride *= stride
    yield bound
