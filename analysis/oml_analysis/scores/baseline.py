"""The baseline, and which pair of arms is set against which of its points."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from oml_analysis.scores.comparisons import BASELINE, Comparison, shared_counts
from oml_analysis.scores.points import PointResults
from oml_runner.core.errors import suggest
from oml_runner.study.storage.store import ManifestRun


class Baseline(NamedTuple):
    """One arm or a pair. Where it names no arm, each pair of arms keeps its own."""

    pretrain: str | None = None
    online: str | None = None

    def comparisons(self, points: Sequence[PointResults]) -> Iterator[Comparison]:
        """Yield, still untested, each point of one condition with its baseline."""
        by_arms = {(p.pretrain, p.online, p.metric): p for p in points}
        for point in points:
            arms = self.pretrain or point.pretrain, self.online or point.online
            base = by_arms.get((*arms, point.metric), point)
            if base is not point and shared_counts(point, base):
                yield Comparison(point, base, BASELINE)


def baselines_named(name: str, runs: Iterable[ManifestRun]) -> set[Baseline]:
    """Return what the name may mean: `LABEL`, `pretrain.LABEL`, `online.LABEL` or `LABEL/LABEL`."""
    return {baseline for run in runs for spelt, baseline in _spellings(run) if spelt == name}


def baseline_mistake(name: str, runs: Sequence[ManifestRun]) -> str | None:
    found = baselines_named(name, runs)
    if len(found) > 1:
        return f"{name!r} labels arms of both groups. Write pretrain.{name} or online.{name}."
    if found:
        return None
    labels = {run["pretrain"] for run in runs} | {run["online"] for run in runs}
    pairs = {f"{run['pretrain']}/{run['online']}" for run in runs}
    return f"no arm or pair is called {name!r}. {suggest(name, pairs if '/' in name else labels)}"


def default_baseline(conditions: Sequence[Sequence[PointResults]]) -> Baseline | None:
    """Return the plainest arm of those that serve most conditions. Scores play no part."""
    every = [point for points in conditions for point in points]
    encoders = sorted(every, key=lambda p: (p.method != "pretraining", p.method != "scratch"))
    learners = sorted(every, key=lambda p: (p.learner != "sgd", p.is_iid))
    candidates = [
        *(Baseline(pretrain=point.pretrain) for point in encoders),
        *(Baseline(online=point.online) for point in learners),
        *(Baseline(point.pretrain, point.online) for point in encoders),
    ]

    def conditions_served(baseline: Baseline) -> int:
        return sum(any(baseline.comparisons(points)) for points in conditions)

    return max(
        filter(conditions_served, dict.fromkeys(candidates)), key=conditions_served, default=None
    )


def _spellings(run: ManifestRun) -> Iterator[tuple[str, Baseline]]:
    pretrain, online = run["pretrain"], run["online"]
    yield f"{pretrain}/{online}", Baseline(pretrain, online)
    yield from ((name, Baseline(pretrain=pretrain)) for name in (pretrain, f"pretrain.{pretrain}"))
    yield from ((name, Baseline(online=online)) for name in (online, f"online.{online}"))
