"""`oml-run --estimate`: add the trials' timings up to a study's, arm by arm."""

import heapq
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from oml_runner.core.console.messages import duration
from oml_runner.core.console.tables import as_table
from oml_runner.run.hardware import Slot
from oml_runner.run.trials import run_trials, workload
from oml_runner.study.planning.plan import Plan
from oml_runner.study.planning.timings import Timings
from oml_runner.study.planning.work import WorkerOptions, WorkUnit


class MissingWork(BaseModel):
    """What an estimate needs of a plan. It travels to a job as JSON."""

    study: str
    units: list[WorkUnit]
    arms: dict[str, str]
    """Each pretraining's arm, by id."""
    trained: set[str]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        arms = {run["pretraining_id"]: run["pretrain"] for run in plan.manifest["runs"]}
        trained = plan.done.intersection(arms)
        return cls(study=plan.study.name, units=plan.missing(), arms=arms, trained=trained)


class ArmForecast(BaseModel):
    pretrainings: int = 0
    evaluations: int = 0
    pretraining_seconds: float = 0.0
    evaluation_seconds: float = 0.0
    peak_bytes: int = 0
    failure: str | None = None


class Forecast(BaseModel):
    study: str
    device: str = ""
    workers: int
    arms: dict[str, ArmForecast] = {}
    worker_seconds: float = 0.0
    wall_seconds: float = 0.0

    def table(self) -> str:
        rows = [[self.study, "runs", "pretraining", "evaluation", "peak memory"]]
        for name, arm in self.arms.items():
            times = map(duration, (arm.pretraining_seconds, arm.evaluation_seconds))
            runs, memory = arm.pretrainings + arm.evaluations, arm.peak_bytes / 1024**3
            rows.append([name, f"{runs:,}", *times, f"{memory:.1f} GiB"])
        total = (
            f"The times add up to {duration(self.worker_seconds)}. With {self.workers} at a time "
            f"on {self.device}, what is missing would take about {duration(self.wall_seconds)}."
        )
        failed = ((name, arm.failure) for name, arm in self.arms.items() if arm.failure)
        notes = (f"Left out, because a trial of {name} failed: {why}" for name, why in failed)
        return "\n".join([as_table(rows), total, *notes])


def estimate(work: MissingWork, options: WorkerOptions, slots: Sequence[Slot]) -> Forecast:
    return add_up(work, run_trials(work.units, options, slots), len(slots))


def add_up(work: MissingWork, trials: dict[str, Timings], workers: int) -> Forecast:
    total = Forecast(study=work.study, device="this device", workers=workers)
    busy_until, encoded_for_all = [0.0] * workers, set[str]()
    counted = set(work.trained)
    for unit in work.units:
        trial = trials[workload(unit.pretraining.config)]
        arm = total.arms.setdefault(work.arms[unit.pretraining.id], ArmForecast())
        if trial.failure:
            arm.failure = trial.failure
            continue
        trains = unit.pretraining.id not in counted
        counted.add(unit.pretraining.id)
        pretraining, evaluation = trains * (trial.start + trial.pretraining), 0.0
        encoded: set[str] = set()
        for timing in (trial.evaluations[workload(run.config)] for run in unit.evaluations):
            evaluation += timing.streams
            known = encoded_for_all if timing.encoded_once else encoded
            if timing.features not in known:
                known.add(timing.features)
                alike = (t for t in trial.evaluations.values() if t.features == timing.features)
                evaluation += max(other.encoding for other in alike)
        total.device, arm.peak_bytes = trial.device, max(arm.peak_bytes, trial.peak_bytes)
        arm.pretrainings += trains
        arm.evaluations += len(unit.evaluations)
        arm.pretraining_seconds += pretraining
        arm.evaluation_seconds += evaluation
        # As in the pool, the next work unit goes to the worker that is free first.
        heapq.heapreplace(busy_until, busy_until[0] + pretraining + evaluation)
    total.worker_seconds, total.wall_seconds = sum(busy_until), max(busy_until)
    return total
