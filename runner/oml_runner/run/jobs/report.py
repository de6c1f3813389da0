"""Run states as text and as JSON."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from more_itertools import map_reduce

from oml_runner.core.console.messages import abridged
from oml_runner.core.console.tables import as_table
from oml_runner.run.jobs.states import PHASES, RunState

_SHOWN = 10
_KEYS_OF_RUN = "id", "label", "pretrain", "online"
_STUDY, _ARM = attrgetter("run.study"), attrgetter("run.arm")


def tally(states: Iterable[RunState]) -> dict[str, int]:
    counts = Counter(state.phase for state in states)
    return {phase: counts[phase] for phase in PHASES}


def one_line(states: Sequence[RunState]) -> str:
    counts = ", ".join(f"{count} {phase}" for phase, count in tally(states).items() if count)
    reasons = sorted({state.detail for state in states if state.phase == "queued"})
    return f"{counts} ({'; '.join(reasons)})" if reasons else counts


def as_text(states: Sequence[RunState], *, every_run: bool = False) -> str:
    blocks = []
    for study, of_study in map_reduce(states, _STUDY).items():
        rows = [(arm, *tally(runs).values()) for arm, runs in map_reduce(of_study, _ARM).items()]
        lines = [as_table([(study, *PHASES), *rows]), *details(of_study, every_run=every_run)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def details(states: Sequence[RunState], *, every_run: bool = False) -> list[str]:
    """Return the running runs, the reasons for waiting, and the failed runs under each cause."""

    def listed(lines: list[str]) -> list[str]:
        most = len(lines) if every_run else _SHOWN
        return [f"  {line}" for line in abridged(lines, most, " (oml-jobs status --all)")]

    of_phase = map_reduce(states, lambda state: state.phase)
    lines = []
    if running := of_phase.get("running"):
        lines += ["Running:", *listed([f"{_line(state)}: {state.detail}" for state in running])]
    for phase in ("queued", "failed"):
        for detail, group in map_reduce(of_phase.get(phase, []), lambda s: s.detail).items():
            lines.append(f"{phase.capitalize()} ({len(group)}): {detail}")
            if every_run or phase == "failed":
                lines += listed([_line(state) for state in group])
    return lines


def _line(state: RunState) -> str:
    return f"{state.run.id[:8]}  {state.run.label}" + (f" ({state.job.title})" if state.job else "")


def as_json(states: Sequence[RunState]) -> list[dict[str, Any]]:
    return [
        {
            "study": study,
            "pretrainings": tally(state for state in of_study if state.run.online is None),
            "evaluations": tally(state for state in of_study if state.run.online is not None),
            "arms": [
                {"pretrain": group[0].run.pretrain, "online": group[0].run.online, **tally(group)}
                for group in map_reduce(of_study, _ARM).values()
            ],
            "runs": [_run_as_json(state) for state in of_study],
        }
        for study, of_study in map_reduce(states, _STUDY).items()
    ]


def _run_as_json(state: RunState) -> dict[str, Any]:
    entry: dict[str, Any] = {key: getattr(state.run, key) for key in _KEYS_OF_RUN}
    entry |= {"state": state.phase, "job": state.job.id if state.job else None}
    if status := state.progress:
        # JSON has no NaN.
        loss = status.loss if status.loss is not None and math.isfinite(status.loss) else None
        entry |= {"step": status.step, "steps": status.steps, "loss": loss}
        entry["seconds_left"] = status.seconds_left
    elif state.detail:
        entry["cause" if state.phase == "failed" else "reason"] = state.detail
    return entry
