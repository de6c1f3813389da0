"""Seeded random values of an axis."""

import math
import random
from typing import Any

from oml_runner.io.toml_file import dotted
from oml_runner.study.spec.axes import Axis

_DIGITS = 4


def draw(axis: Axis, seed: int, index: int, *, whole: bool) -> Any:
    """Return the axis's value in draw number `index`. `whole` asks a range for an integer.

    It depends on no other axis, nor on the number of draws, so a search can grow.
    """
    # Python keeps this generator's first number the same in every version.
    share = random.Random(f"{seed}/{dotted(axis.key)}/{index}").random()
    if axis.form == "choice":
        return axis.values[int(share * len(axis.values))]
    low, high = axis.values
    top = high + 1 if whole else high
    if axis.form == "log_uniform":
        value = math.exp(math.log(low) + share * (math.log(top) - math.log(low)))
    else:
        value = low + share * (top - low)
    if whole:
        return min(max(math.floor(value), low), high)
    # Rounded, so that labels are short and ids don't depend on a machine's logarithm.
    narrowness = max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))
    return float(min(max(float(f"{value:.{_DIGITS + narrowness}g}"), low), high))
