"""A grid point: the runs that differ only in their seed."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np
from more_itertools import map_reduce
from numpy.typing import NDArray

from oml_analysis.reading.study import FinishedRun, Group, StudyResults, arms_of
from oml_analysis.scores.intervals import ACCURACIES, ERRORS, Band, Floats, mean, t_band
from oml_runner.core.own.reference import SOURCE_KEY
from oml_runner.metrics.base import METRIC_PREFIX
from oml_runner.scenarios import SCENARIOS
from oml_runner.scenarios.base import Scenario
from oml_runner.scenarios.incremental import ClassIncremental
from oml_runner.study.roles import role_of, sets_scenario
from oml_runner.study.spec.axes import comparable
from oml_runner.study.storage.results import CANDIDATE_PREFIX

Item = TypeVar("Item")
Mark = TypeVar("Mark", bound=Hashable)
Unit = Literal["seeds", "streams", "independent streams"]
"""What an interval or a test takes as its observations."""

UNTUNED = "nothing"
METRIC_NAMES = {
    "train_accuracy": "Train accuracy",
    "test_accuracy": "Test accuracy",
    "test_mse": "Mean squared error",
}


class PointResults:
    def __init__(self, runs: list[FinishedRun]) -> None:
        """Take the point's finished seeds, of which there is at least one."""
        first = runs[0]
        self.runs, self.config, self.axes = runs, first.config, first.entry["axes"]
        self.pretrain, self.online = arms_of(first.entry)
        self.name = f"{self.pretrain}/{self.online}"
        self.drawn = first.entry.get("drawn", {})
        """How each axis that is no grid is drawn, such as `log_uniform`."""

        self.metric = str(first.attributes["metric"])
        self.is_regression = self.metric == "test_mse"
        self.limits = ERRORS if self.is_regression else ACCURACIES
        self.sign = -1 if self.is_regression else 1
        """The factor that turns a score into one of which more is better."""
        self.scale = 1 if self.is_regression else 100
        """The factor that shows accuracies in percent, and errors as they are."""

        self.protocol: Mapping[str, Any] = self.config["evaluation"]
        self.dataset: str = (self.protocol.get("dataset") or self.config["dataset"])["kind"]
        self.classes_per_task: int = self.protocol["classes_per_task"]
        self.learned: NDArray[np.int64] = first.arrays["learned"]
        self.has_independent_streams: bool = self.protocol["reset"] == "network"
        """Whether each stream drew its own weights, and so is a whole repeat."""
        # The base class stands for an own scenario, whose code is never imported.
        scenario = self.protocol["scenario"]["kind"]
        self._scenario_class: Any = SCENARIOS.built_in.get(scenario, Scenario)

        self.learner: str = self.config["online"]["kind"]
        self.is_iid = bool(first.attributes["shuffled_passes"])
        self.tuned_on: str = self.protocol["tune_on"] if self.has("tuning_score") else UNTUNED
        self.used_test_images = self.tuned_on == "test_images"
        stored = (name for name in first.arrays if name.startswith(CANDIDATE_PREFIX))
        self.candidates = [name.removeprefix(CANDIDATE_PREFIX) for name in stored]
        """The settings that each run searched, such as `lr`."""

    def label(self, group: Group) -> str:
        return self.pretrain if group == "pretrain" else self.online

    def is_condition(self, axis: str) -> bool:
        stated = self.runs[0].entry.get("roles", {}).get(axis)
        return sets_scenario(axis) or (stated or role_of(axis, self.config)) == "condition"

    @property
    def starts_from_fixed_weights(self) -> bool:
        """Whether all seeds share a backbone or a file of weights."""
        from_an_arm = self.runs[0].attributes.get("start_seconds")
        from_a_file = self.config["pretrain"].get("start_from") and not from_an_arm
        layers = self.config["model"].get("encoder", ())
        return bool(from_a_file) or any(layer.get("kind") == "backbone" for layer in layers)

    @property
    def is_pretrained(self) -> bool:
        start = self.config["pretrain"].get("start_from")
        return bool(self.method != "scratch" or start or self.starts_from_fixed_weights)

    @property
    def interval_unit(self) -> Unit:
        if self.has_independent_streams:
            return "independent streams"
        return "seeds" if len(self.runs) > 1 else "streams"

    @property
    def method(self) -> str:
        """The pretraining's kind. OML on shuffled trajectories is a method of its own."""
        pretrain = self.config["pretrain"]
        kind = str(pretrain["kind"])
        return f"shuffled_{kind}" if pretrain.get("order") == "shuffled" else kind

    @cached_property
    def scenario(self) -> str:
        """Its kind and any settings but a built-in's defaults: `class_incremental, blur 0.1`."""
        table, fields = self.protocol["scenario"], self._scenario_class.model_fields
        defaults = [(key, field.default) for key, field in fields.items()]
        own = [i for i in table.items() if i[0] not in ("kind", SOURCE_KEY) and i not in defaults]
        return ", ".join([table["kind"], *(f"{key} {value!r}" for key, value in own)])

    @property
    def counted(self) -> str:
        """What `learned` counts."""
        noun = "functions" if self.is_regression else "classes"
        return "tasks" if self._scenario_class.counts_tasks else noun

    @property
    def task_counts(self) -> list[int]:
        """How many tasks each count of `learned` stands for."""
        per_task = 1 if self.counted == "tasks" else self.classes_per_task
        return [int(count) // per_task for count in self.learned]

    @property
    def chance(self) -> float | None:
        """A guess's accuracy, where every prediction is known to be among one task's classes."""
        is_known = self._scenario_class not in (Scenario, ClassIncremental)
        return 1 / self.classes_per_task if is_known else None

    @property
    def streams(self) -> int:
        """The number of reported streams at each count, over all seeds."""
        return sum(run.arrays["diverged"].shape[1] for run in self.runs)

    @property
    def diverged(self) -> NDArray[np.int64]:
        """How many streams diverged, at each count."""
        return np.asarray(np.count_nonzero(self.stack("diverged"), axis=(0, 2)))

    def tried(self, setting: str) -> list[Floats]:
        """Return each seed's candidates for the setting. Seeds may have widened apart."""
        return [run.arrays[CANDIDATE_PREFIX + setting] for run in self.runs]

    def chosen(self, setting: str) -> Floats:
        """Return the value that was used at each [seed, count]."""
        of_seeds = zip(self.tried(setting), self.stack("chosen"), strict=True)
        return np.array([values[chosen] for values, chosen in of_seeds])

    def tuning_merits(self, run: FinishedRun, row: int, setting: str) -> dict[float, float]:
        """Return the best tuning score at each value of the setting, negated if it is an error."""
        merits = self.sign * mean(run.arrays["tuning_score"][row], axis=1)
        tried = run.arrays[CANDIDATE_PREFIX + setting]
        return {value: float(merits[tried == value].max()) for value in np.unique(tried).tolist()}

    def band(self, scores: Floats) -> Band:
        """Estimate each column of `scores[seed, stream, column]`."""
        return t_band(self.observations(scores), self.limits)

    def observations(self, scores: Floats) -> Floats:
        """Merge the first two dimensions of `scores[seed, stream, ...]`.

        Streams that share their seed's weights are one observation, unless the seed is alone.
        """
        return mean(scores, axis=1) if self.interval_unit == "seeds" else np.concatenate(scores)

    @cached_property
    def curves(self) -> dict[str, Band]:
        """Each metric against the counts in `learned`."""
        return {m: self.band(self.stack(m).swapaxes(1, 2)) for m in METRIC_NAMES if self.has(m)}

    @cached_property
    def measured(self) -> dict[str, Band]:
        """Each of `evaluation.metrics` against the counts in `learned`."""
        stored = (n for n in self.runs[0].arrays if n.startswith(METRIC_PREFIX) and self.has(n))
        return {
            n.removeprefix(METRIC_PREFIX): t_band(self.observations(self.stack(n).swapaxes(1, 2)))
            for n in stored
        }

    def cost(self, variable: str) -> int | None:
        """Return one stream's cost, such as `state_bytes`, as a mean over those that stored it."""
        values = np.concatenate([run.arrays.get(variable, []) for run in self.runs])
        return round(np.nanmean(values)) if np.isfinite(values).any() else None

    @cached_property
    def tuning_score(self) -> float:
        """The chosen candidate's mean tuning score at the last count. It is NaN without tuning."""
        if self.tuned_on == UNTUNED:
            return math.nan
        of_seeds = [run.arrays["tuning_score"][-1, run.arrays["chosen"][-1]] for run in self.runs]
        return float(mean(of_seeds, axis=(0, 1)))

    def test_scores(self, count: int, *, by_stream: bool = False) -> dict[object, float]:
        """Return each seed's mean test score at a count, or the score of each (seed, stream)."""
        row = self.learned.tolist().index(count)
        seeds = {run.entry["seed"]: run.arrays[self.metric][row].tolist() for run in self.runs}
        if by_stream:
            return {(seed, n): s for seed, scores in seeds.items() for n, s in enumerate(scores)}
        return {seed: sum(scores) / len(scores) for seed, scores in seeds.items()}

    def has(self, variable: str) -> bool:
        return all(variable in run.arrays for run in self.runs)

    def stack(self, variable: str) -> NDArray[Any]:
        """Return a stored variable, with the seeds as a new first dimension."""
        return np.stack([run.arrays[variable] for run in self.runs])


def grid_points(study: StudyResults) -> list[PointResults]:
    """Return every point that has a finished run, in the spec's order."""
    points = grouped(study.runs, lambda run: (arms_of(run.entry), comparable(run.entry["axes"])))
    return [PointResults(runs) for runs in points.values()]


def grouped(items: Iterable[Item], key: Callable[[Item], Mark]) -> dict[Mark, list[Item]]:
    """Group the items by their keys, in the order of the groups' first members."""
    return dict(map_reduce(items, key))
