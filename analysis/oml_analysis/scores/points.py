"""A grid point: the runs that differ only in their seed."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from oml_analysis.reading.study import FinishedRun, Group, StudyResults
from oml_analysis.scores.intervals import (
    ACCURACIES,
    ERRORS,
    Band,
    Floats,
    Limits,
    across_seeds,
    mean,
)
from oml_runner.study.roles import role_of
from oml_runner.study.storage.results import CANDIDATE_PREFIX

Item = TypeVar("Item")
Mark = TypeVar("Mark", bound=Hashable)

METRIC_NAMES = {
    "train_accuracy": "Train accuracy",
    "test_accuracy": "Test accuracy",
    "test_mse": "Mean squared error",
}


@dataclass(frozen=True, eq=False)
class PointResults:
    pretrain: str
    online: str
    axes: Mapping[str, Any]
    runs: list[FinishedRun]
    """The finished seeds. There is at least one."""

    @property
    def name(self) -> str:
        return f"{self.pretrain}/{self.online}"

    @property
    def config(self) -> Mapping[str, Any]:
        return self.runs[0].config

    def label(self, group: Group) -> str:
        return self.pretrain if group == "pretrain" else self.online

    def is_condition(self, axis: str) -> bool:
        stated = self.runs[0].entry.get("roles", {}).get(axis)
        return (stated or role_of(axis, self.config)) == "condition"

    def drawn_from(self, axis: str) -> str | None:
        """Such as `log_uniform`. None for a grid."""
        return self.runs[0].entry.get("drawn", {}).get(axis)

    @property
    def starts_from_fixed_weights(self) -> bool:
        """Whether all seeds share a backbone or a file of weights."""
        from_an_arm = self.runs[0].attributes.get("start_seconds")
        from_a_file = self.config["pretrain"].get("start_from") and not from_an_arm
        layers = self.config["model"].get("encoder", ())
        return bool(from_a_file) or any(layer.get("kind") == "backbone" for layer in layers)

    @property
    def interval_unit(self) -> str:
        return "seeds" if len(self.runs) > 1 else "streams"

    @property
    def method(self) -> str:
        """The pretraining's kind. OML on shuffled trajectories is a method of its own."""
        pretrain = self.config["pretrain"]
        kind = str(pretrain["kind"])
        return f"shuffled_{kind}" if pretrain.get("order") == "shuffled" else kind

    @property
    def learner(self) -> str:
        return str(self.config["online"]["kind"])

    @property
    def dataset(self) -> str:
        """That of the streams."""
        return str((self.config["evaluation"].get("dataset") or self.config["dataset"])["kind"])

    @property
    def is_iid(self) -> bool:
        return bool(self.runs[0].attributes["shuffled_passes"])

    @property
    def classes_per_task(self) -> int:
        return int(self.config["evaluation"].get("classes_per_task", 1))

    @property
    def metric(self) -> str:
        return str(self.runs[0].attributes["metric"])

    @property
    def is_regression(self) -> bool:
        return self.metric == "test_mse"

    @property
    def sign(self) -> int:
        """Turns a score into one of which more is better."""
        return -1 if self.is_regression else 1

    @property
    def limits(self) -> Limits:
        return ERRORS if self.is_regression else ACCURACIES

    @property
    def tuned_on(self) -> str:
        return str(self.runs[0].attributes.get("tuned_on", "validation"))

    @property
    def used_test_images(self) -> bool:
        return self.tuned_on == "test_images"

    @property
    def learned(self) -> NDArray[np.int64]:
        return self.runs[0].arrays["learned"]

    @property
    def streams(self) -> int:
        """Reported streams at each count, over all seeds."""
        return sum(run.arrays["diverged"].shape[1] for run in self.runs)

    @property
    def diverged(self) -> NDArray[np.int64]:
        """How many of them diverged, at each count."""
        return np.asarray(np.count_nonzero(self.stack("diverged"), axis=(0, 2)))

    @property
    def candidates(self) -> list[str]:
        """The settings that each run searched, such as `lr`."""
        stored = (name for name in self.runs[0].arrays if name.startswith(CANDIDATE_PREFIX))
        return [name.removeprefix(CANDIDATE_PREFIX) for name in stored]

    def tried(self, setting: str) -> list[Floats]:
        """For each seed, the setting's value in every candidate. Seeds may have widened apart."""
        return [run.arrays[CANDIDATE_PREFIX + setting] for run in self.runs]

    def chosen(self, setting: str) -> Floats:
        """[seed, count]: the value that tuning chose."""
        of_seeds = zip(self.tried(setting), self.stack("chosen"), strict=True)
        return np.array([values[chosen] for values, chosen in of_seeds])

    @cached_property
    def curves(self) -> dict[str, Band]:
        """Each metric against the counts in `learned`."""
        return {
            metric: across_seeds(self.stack(metric).swapaxes(1, 2), self.limits)
            for metric in METRIC_NAMES
            if self.has(metric)
        }

    @cached_property
    def tuning_score(self) -> float:
        """The chosen candidate's tuning score at the last count, averaged over seeds."""
        of_seeds = [run.arrays["tuning_score"][-1, run.arrays["chosen"][-1]] for run in self.runs]
        return float(mean(of_seeds, axis=(0, 1)))

    @cached_property
    def seed_scores(self) -> dict[int, dict[int, float]]:
        """The test score by count and then by seed, averaged over the seed's streams."""
        seeds = [run.entry["seed"] for run in self.runs]
        by_count = mean(self.stack(self.metric), axis=2).T.tolist()
        return {
            count: dict(zip(seeds, scores, strict=True))
            for count, scores in zip(self.learned.tolist(), by_count, strict=True)
        }

    def has(self, variable: str) -> bool:
        return all(variable in run.arrays for run in self.runs)

    def stack(self, variable: str) -> NDArray[Any]:
        """A stored variable, with the seeds as a new first dimension."""
        return np.stack([run.arrays[variable] for run in self.runs])


def grid_points(study: StudyResults) -> list[PointResults]:
    """Every point that has a finished run, in the spec's order."""

    def identity(run: FinishedRun) -> tuple[str, str, str]:
        entry = run.entry
        return entry["pretrain"], entry["online"], json.dumps(entry["axes"], sort_keys=True)

    return [
        PointResults(pretrain, online, runs[0].entry["axes"], runs)
        for (pretrain, online, _), runs in grouped(study.runs, identity).items()
    ]


def grouped(items: Iterable[Item], key: Callable[[Item], Mark]) -> dict[Mark, list[Item]]:
    """Groups in the order of their first members."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
