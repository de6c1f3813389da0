"""What Adam does to a weight over a skip: a run of steps on which its gradient is zero.

The moments `m` and `v` only decay, so the steps together move it by `m * sum(r / (sqrt(v) + e))`,
where each step's rate `r` and epsilon `e` take in the decay so far. Let `top` be the last and
largest `e`, and `q = 1 / (sqrt(v) + top)`. Each fraction is a geometric series in `(top - e) * q`,
so the move is `m * q` times a polynomial in `top * q`, whose coefficients all weights share.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

TERMS = 5
"""A skip's row holds this many coefficients, and then the three values below."""
MEAN_LEFT, SQUARE_LEFT, TOP = range(TERMS, TERMS + 3)
_MOST_STEPS = 64


def tabulate(
    schedule: NDArray[Any], betas: tuple[float, float]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the skips [first step, length - 1, :], and each first step's greatest length.

    `schedule` has each step's rate and epsilon. A skip ends before the terms that are left out
    exceed rounding error, so a longer one is taken in parts.
    """
    steps = len(schedule)
    skips = np.zeros((steps, _MOST_STEPS, TOP + 1), schedule.dtype)
    longest = np.zeros(steps, np.int64)
    widest_gap = np.finfo(schedule.dtype).eps ** (1 / TERMS)
    rates, epsilons, terms = np.empty(_MOST_STEPS), np.empty(_MOST_STEPS), np.empty(TERMS)
    for first in range(steps):
        mean_left = square_left = 1.0
        for last in range(min(_MOST_STEPS, steps - first)):
            mean_left *= betas[0]
            square_left *= betas[1]
            rates[last] = schedule[first + last, 0] * mean_left / np.sqrt(square_left)
            epsilons[last] = top = schedule[first + last, 1] / np.sqrt(square_left)
            if 1 - epsilons[0] / top > widest_gap:
                break
            terms[:] = 0
            for step in range(last + 1):
                factor, gap = rates[step], 1 - epsilons[step] / top
                for term in range(TERMS):
                    terms[term] += factor
                    factor *= gap
            skip = skips[first, last]
            skip[:TERMS] = terms
            skip[MEAN_LEFT], skip[SQUARE_LEFT], skip[TOP] = mean_left, square_left, top
            longest[first] = last + 1
    return skips, longest
