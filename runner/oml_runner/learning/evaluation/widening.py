"""Add candidates past the edge of a list, for as long as the tuning scores ask for it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from oml_runner.kinds.limits import MAX_CANDIDATES

Candidate = dict[str, float]

_LEVEL_ACCURACY = 0.001
_LEVEL_ERROR_SHARE = 0.01
_SMALLEST_STEP, _USUAL_STEP, _LARGEST_STEP = 2.0, 3.0, 10.0


def further_candidates(
    candidates: Sequence[Candidate],
    scores: NDArray[np.float64],
    bounds: Mapping[str, Sequence[float]],
    sign: int,
) -> list[Candidate]:
    """What to try next, after `scores[count, candidate]`. `sign` is -1 if they are errors."""
    tried = {name: list(dict.fromkeys(c[name] for c in candidates)) for name in candidates[0]}
    for name, (low, high) in bounds.items():
        values = sorted(tried[name])
        setting = np.array([candidate[name] for candidate in candidates])
        by_value = np.stack([(sign * scores[:, setting == v]).max(axis=1) for v in values], axis=1)
        rising = {edge for merits in by_value for edge in _rising_edges(merits, sign)}
        if 0 in rising and values[0] > low:
            tried[name].append(_next_value(values, low))
        if -1 in rising and values[-1] < high:
            tried[name].append(_next_value(values[::-1], high))
    every = [dict(zip(tried, c, strict=True)) for c in itertools.product(*tried.values())]
    return [c for c in every if c not in candidates] if len(every) <= MAX_CANDIDATES else []


def _rising_edges(merits: NDArray[np.float64], sign: int) -> Iterator[int]:
    """0 or -1 for each end of the list beyond which a better score may lie."""
    best = merits.max()
    if best == (1 if sign > 0 else 0):
        return
    margin = _LEVEL_ACCURACY if sign > 0 else _LEVEL_ERROR_SHARE * abs(best)
    is_level = merits >= best - margin
    for edge, inner in ((0, 1), (-1, -2)):
        # Scores that are all alike, as when every rate diverges, point in no direction.
        if is_level.all() or (merits[edge] == best and not is_level[inner]):
            yield edge


def _next_value(inwards: Sequence[float], bound: float) -> float:
    """One step past `inwards[0]`, as long as the list's own step there, and not past the bound."""
    edge, *inner = inwards
    if edge <= 0:
        return bound
    step = max(edge / inner[0], inner[0] / edge) if inner and inner[0] > 0 else _USUAL_STEP
    step = min(max(step, _SMALLEST_STEP), _LARGEST_STEP)
    value = float(f"{edge * step if bound > edge else edge / step:.2g}")
    value = min(value, bound) if bound > edge else max(value, bound)
    return round(value) if all(type(v) is int for v in inwards) and value >= 1 else value
