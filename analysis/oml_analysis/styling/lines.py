"""One colour, marker and line style for each arm, throughout a study's figures."""

import itertools
from collections.abc import Mapping
from typing import Any

from oml_analysis.reading.study import Group
from oml_analysis.styling.style import ArmStyle, LineStyle, Style

Look = dict[str, Any]
"""The keyword arguments of a matplotlib line."""

# Colour-blind readers can tell these colours apart. They are Okabe & Ito's and Paul Tol's.
# Markers and lines differ too, for print in grey.
_PALETTE: list[tuple[str, str, LineStyle]] = [
    ("#0072B2", "o", "solid"),
    ("#D55E00", "s", "dashed"),
    ("#009E73", "^", "dashdot"),
    ("#777777", "v", "dotted"),
    ("#CC79A7", "D", "dotted"),
    ("#E69F00", "P", "solid"),
    ("#56B4E9", "X", "dashed"),
    ("#000000", "<", "solid"),
    ("#882255", ">", "dashdot"),
    ("#999933", "p", "dashed"),
    ("#332288", "h", "dotted"),
    ("#44AA99", "d", "solid"),
]
_OWNERS: dict[Group, tuple[str, ...]] = {
    "pretrain": ("oml", "pretraining", "srnn", "scratch", "maml_rep", "anml", "shuffled_oml"),
    "online": ("sgd", "adam", "prototypes", "oracle", "lda", "ridge", "gemcl", "pglr"),
}


def line_looks(group: Group, kinds: Mapping[str, str | None], style: Style) -> dict[str, Look]:
    """Give a kind's own look to the arm of that name, or else to the first arm of that kind.

    `kinds` holds every arm's label, with its kind if that is known.
    """
    usual = dict(zip(_OWNERS[group], _PALETTE, strict=False))
    owners = {kind: arm for arm, kind in reversed(list(kinds.items())) if arm not in usual}
    owners |= {arm: arm for arm in kinds if arm in usual}
    looks = {arm: usual[kind] for kind, arm in owners.items() if kind in usual}
    spare = [*_PALETTE[len(usual) :], *reversed(usual.values())]
    # Once the colours run out, each comes back with another's marker and line.
    spare += [
        (colour, *spare[number - shift][1:])
        for shift in range(1, len(spare))
        for number, (colour, _, _) in enumerate(spare)
    ]
    free = itertools.cycle(dict.fromkeys(look for look in spare if look not in looks.values()))
    found = {}
    for arm in kinds:
        colour, marker, line = looks.get(arm) or next(free)
        own = style.arms(group).get(arm, ArmStyle())
        colour, marker, line = own.color or colour, own.marker or marker, own.line or line
        found[arm] = {"color": colour, "marker": marker, "linestyle": line}
    return found
