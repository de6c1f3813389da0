"""The study's answer under each condition: which arm leads, by how much, and how sure that is."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from oml_analysis.scores.comparisons import BEST, Comparison, contests, merit
from oml_analysis.scores.points import PointResults, grouped
from oml_analysis.styling.names import TEST_IMAGES_MARK, TEST_IMAGES_NOTE, marked
from oml_analysis.styling.view import View
from oml_analysis.styling.wording import p_statement
from oml_analysis.tables.formats import display

Verdict = Literal["clear", "unsure", "untested"]

_WHY_NO_TEST = {
    "one seed": "there is only one seed",
    "one stream": "there is only one stream",
    "equal repeats": "the difference is the same in every repeat",
    "diverged": "a stream diverged",
}


class Answer(NamedTuple):
    condition: str
    verdict: Verdict
    headline: str
    details: list[str]


def answers(view: View) -> Iterator[Answer]:
    for condition, found in zip(view.selection.conditions, view.comparisons, strict=True):
        # The main contest is the largest among learners that follow their stream.
        main, *others = sorted(
            contests(condition.points), key=lambda c: (c[0].is_iid, -len(c), -c[0].learned[-1])
        )
        rivals = [c for c in found if c.family == BEST and c.first is main[0]]
        verdict, headline = _headline(view, main[0], rivals)
        details = [_scores(view, main[:2])]
        if rivals and math.isfinite(merit(main[0])):
            details += [_lead(rivals[0]), *(_field(view, rivals) if rivals[1:] else ())]
        details += [_apart(view, ranked) for ranked in others]
        if any(point.config.get("smoke") for point in condition.points):
            details.append("This is a smoke run, so it says nothing of the methods.")
        if view.study.unfinished:
            details.append("This is provisional, because some runs have no result.")
        if TEST_IMAGES_MARK in "".join([headline, *details]):
            details.append(f"{TEST_IMAGES_NOTE}, which flatters a score.")
        yield Answer(view.settings(condition.settings).shown, verdict, headline, details)


def _headline(view: View, best: PointResults, rivals: Sequence[Comparison]) -> tuple[Verdict, str]:
    name = _name(view, best)
    if not rivals:
        return "untested", f"{name} has no rival, so no lead was tested."
    if not math.isfinite(merit(best)):
        return "untested", "No arm leads: all diverged."
    second = rivals[0].second
    if merit(best) == merit(second):
        verdict: Verdict = "unsure" if rivals[0].is_tested else "untested"
        return verdict, f"No arm leads: {name} and {_name(view, second)} tie."
    gap = f"{name} leads by {_amount(best, merit(best) - merit(second))}"
    if all(map(_is_beaten, rivals)):
        return "clear", f"{gap}, and beats every rival by more than chance."
    if not rivals[0].is_tested:
        return "untested", f"{gap}, but that couldn't be tested."
    if _is_beaten(rivals[0]):
        return "unsure", f"{gap}, but isn't shown to beat every rival."
    return "unsure", f"{gap}, but the test doesn't confirm that lead."


def _is_beaten(rival: Comparison) -> bool:
    # A test covers the seeds that both have, and there the lower mean may be the better.
    return rival.differs and rival.first.sign * rival.difference.mean > 0


def _scores(view: View, top: Sequence[PointResults]) -> str:
    quantity = "Mean squared error" if top[0].is_regression else "Test accuracy"
    scores = ", then ".join(f"{_name(view, point)} with {_score(point)}" for point in top)
    return f"{quantity} after {top[0].learned[-1]} {top[0].counted}: {scores}."


def _lead(runner_up: Comparison) -> str:
    if not runner_up.is_tested:
        return f"The two weren't tested, because {_WHY_NO_TEST[runner_up.over]}."
    difference = display(runner_up.corrected.times(runner_up.first.scale))
    return (
        f"Over {runner_up.observations} {runner_up.over} their difference is {difference}"
        f"{'' if runner_up.first.is_regression else ' points'}, {p_statement(runner_up.p_value)}. "
        "The interval and p are corrected for all the study's comparisons."
    )


def _field(view: View, rivals: Sequence[Comparison]) -> Iterator[str]:
    def outcome(rival: Comparison) -> str:
        if rival.differs:
            return "Beaten" if _is_beaten(rival) else "Better on the seeds that both have"
        return "Not told apart, which doesn't make them equal" if rival.is_tested else "Not tested"

    outcomes = grouped(rivals, outcome)
    beaten = outcomes.pop("Beaten", [])
    if not any(rival.is_tested for rival in rivals):
        yield f"None of its {len(rivals):,} rivals could be tested against it."
        return
    count = (len(beaten) or "none") if outcomes else "all"
    yield f"It beats {count} of its {len(rivals):,} rivals at p < 0.05."
    for words, some in outcomes.items():
        yield f"{words}: {view.listed([rival.second for rival in some])}."


def _apart(view: View, ranked: Sequence[PointResults]) -> str:
    best = ranked[0]
    why = "on a shuffled stream" if best.is_iid else f"after {best.learned[-1]} {best.counted}"
    among = f", the best mean of {len(ranked):,}" if ranked[1:] else ""
    return f"Ranked apart, {why}: {_name(view, best)} with {_score(best)}{among}."


def _name(view: View, point: PointResults) -> str:
    return marked(view.pair(point), [point]).shown


def _score(point: PointResults) -> str:
    return display(point.scale * point.sign * merit(point)) + "%" * (not point.is_regression)


def _amount(point: PointResults, gap: float) -> str:
    return f"{display(point.scale * gap)} {'in error' if point.is_regression else 'points'}"
