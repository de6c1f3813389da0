"""Run states as text and as JSON."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oml_runner.core.console.messages import count_table
from oml_runner.run.jobs.states import PHASES, RunState

_SHOWN = 10


def tally(states: Iterable[RunState]) -> dict[str, int]:
    counts = Counter(state.phase for state in states)
    return {phase: counts[phase] for phase in PHASES}


def one_line(states: Sequence[RunState]) -> str:
    counts = ", ".join(f"{count} {phase}" for phase, count in tally(states).items() if count)
    reasons = sorted({state.detail for state in states if state.phase == "queued"})
    return f"{counts} ({'; '.join(reasons)})" if reasons else counts


def as_text(states: Sequence[RunState], *, every_run: bool = False) -> str:
    blocks = []
    for study, of_study in _grouped(states, lambda state: state.run.study).items():
        arms = _grouped(of_study, lambda state: state.run.arm)
        rows = {arm: tally(of_arm) for arm, of_arm in arms.items()}
        lines = [count_table(study, PHASES, rows), *details(of_study, every_run=every_run)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def details(states: Sequence[RunState], *, every_run: bool = False) -> list[str]:
    """The running runs, the reasons for waiting, and the failed runs under each cause."""
    of_phase = _grouped(states, lambda state: state.phase)
    lines = []
    if running := of_phase.get("running"):
        lines += ["Running:", *_shortened([f"{_line(s)}: {s.detail}" for s in running], every_run)]
    for phase in ("queued", "failed"):
        for detail, group in _grouped(of_phase.get(phase, []), lambda s: s.detail).items():
            lines.append(f"{phase.capitalize()} ({len(group)}): {detail}")
            if every_run or phase == "failed":
                lines += _shortened([_line(state) for state in group], every_run)
    return lines


def _line(state: RunState) -> str:
    return f"  {state.run.id[:8]}  {state.run.label}" + (
        f" ({state.job.title})" if state.job else ""
    )


def _shortened(lines: list[str], keep_all: bool) -> list[str]:
    if keep_all or len(lines) <= _SHOWN:
        return lines
    return [*lines[:_SHOWN], f"  ... and {len(lines) - _SHOWN} more (oml-jobs status --all)"]


def as_json(states: Sequence[RunState]) -> list[dict[str, Any]]:
    return [
        {
            "study": study,
            "pretrainings": tally(state for state in of_study if state.run.online is None),
            "evaluations": tally(state for state in of_study if state.run.online is not None),
            "arms": [
                {"pretrain": group[0].run.pretrain, "online": group[0].run.online, **tally(group)}
                for group in _grouped(of_study, lambda state: state.run.arm).values()
            ],
            "runs": [_run_as_json(state) for state in of_study],
        }
        for study, of_study in _grouped(states, lambda state: state.run.study).items()
    ]


def _run_as_json(state: RunState) -> dict[str, Any]:
    run = state.run
    entry: dict[str, Any] = {
        "id": run.id,
        "label": run.label,
        "pretrain": run.pretrain,
        "online": run.online,
        "state": state.phase,
        "job": state.job.id if state.job else None,
    }
    if status := state.progress:
        # JSON has no NaN.
        loss = status.loss if status.loss is not None and math.isfinite(status.loss) else None
        entry |= {"step": status.step, "steps": status.steps, "loss": loss}
        entry["seconds_left"] = status.seconds_left
    elif state.detail:
        entry["cause" if state.phase == "failed" else "reason"] = state.detail
    return entry


def _grouped(
    states: Iterable[RunState], key: Callable[[RunState], str]
) -> dict[str, list[RunState]]:
    groups: dict[str, list[RunState]] = {}
    for state in states:
        groups.setdefault(key(state), []).append(state)
    return groups
