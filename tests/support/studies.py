"""Synthetic studies, stored as the runner stores real ones."""

import hashlib
import itertools
import json
from dataclasses import dataclass, field

import numpy as np

from oml_analysis.reading.study import FinishedRun
from oml_analysis.scores.points import PointResults
from oml_runner.io.atomic import write_json
from oml_runner.study.storage.results import Result, write_result
from oml_runner.study.storage.store import Store
from oml_runner.study.storage.upgrades import FORMAT_VERSION

RATES = (0.1, 0.03, 0.01, 0.003, 0.001)


@dataclass
class FakePoint:
    """One grid point. `skill`, from 0 to 1, sets its made-up scores."""

    pretrain: str = "oml"
    online: str = "sgd"
    axes: dict = field(default_factory=dict)
    skill: float = 0.8
    dataset: str = "omniglot"
    method: str | None = None
    """The pretraining's kind, if that isn't its label."""
    learner: str | None = None
    learned: tuple = (10, 50, 200)
    streams: int = 6
    features: int = 32
    evaluation: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)
    """Further keys of its config's other tables, as in `{"online": {"capacity": 200}}`."""
    smoke: bool = False
    manifest: dict = field(default_factory=dict)
    """Further keys of its entries, such as `roles`."""
    attributes: dict = field(default_factory=dict)
    arrays: dict = field(default_factory=dict)
    """Replacements for made-up variables: an array, or a function of the seed."""

    def config(self, seed):
        sine = self.dataset == "sine"
        protocol = {
            "scenario": {"kind": "class_incremental", "blur": 0.0},
            "learned": list(self.learned),
            "epochs": 1,
            "class_order": "random",
            "replacement": False,
            "rate_per_count": True,
            "widen": {},
            "reset": "last_layer",
            "train_samples": 320 if sine else 15,
            "test_samples": 100 if sine else 5,
            "classes_per_task": 1,
            "frozen_layers": 2,
            "tune_on": "validation",
        }
        config = {
            "dataset": {"kind": self.dataset},
            "model": {"encoder": [{"kind": "linear", "width": self.features}] * 2},
            "pretrain": {"kind": self.method or self.pretrain},
            "online": {"kind": self.learner or self.online},
            "evaluation": protocol | self.evaluation,
            "seed": seed,
            "smoke": self.smoke,
        }
        return config | {name: config[name] | keys for name, keys in self.tables.items()}

    def entry(self, seed):
        trained = {k: v for k, v in self.axes.items() if not k.startswith(("online", "evaluation"))}
        return {
            "id": _id(self.pretrain, self.online, self.axes, self.config(seed)),
            "pretraining_id": _id(self.pretrain, self.dataset, trained, seed),
            "pretrain": self.pretrain,
            "online": self.online,
            "seed": seed,
            "axes": self.axes,
        } | self.manifest

    def result(self, seed):
        entry, config = self.entry(seed), self.config(seed)
        generator = np.random.default_rng(int(entry["id"], 16))
        arrays = self._scores(config, generator) | self._statistics(generator)
        for name, value in self.arrays.items():
            arrays[name] = np.asarray(value(seed) if callable(value) else value)
        attributes = {
            "id": entry["id"],
            "pretraining_id": entry["pretraining_id"],
            "config": json.dumps(config),
            "metric": "test_mse" if self.dataset == "sine" else "test_accuracy",
            "tuned_on": config["evaluation"]["tune_on"],
            "shuffled_passes": int(config["online"]["kind"] in ("oracle", "approx_iid", "joint")),
            "images_seen": 1000,
            "pretraining_seconds": 60.0,
            "wall_seconds": 2.0,
            "device": "cpu",
            "commit": "0123abc",
            "created": "2025-01-01T00:00:00+00:00",
        }
        return Result(arrays, attributes | self.attributes)

    def _scores(self, config, generator):
        def noisy(accuracy, *shape):
            accuracy = np.clip(accuracy + generator.normal(0, 0.04, shape), 0, 1)
            return 10 ** (1 - 4 * accuracy) if self.dataset == "sine" else accuracy

        learned, per_task = np.array(self.learned), config["evaluation"]["classes_per_task"]
        if not config["evaluation"]["scenario"]["kind"].endswith("_incremental"):
            per_task = 1
        counts, tasks = len(learned), learned[-1] // per_task
        skill = self.skill + generator.normal(0, 0.015)
        level = (skill * (1 - 0.3 * learned / learned[-1]))[:, None]
        rates = () if config["online"]["kind"] == "prototypes" else RATES
        off_peak = np.abs(np.arange(len(rates) or 1) - len(rates) // 2)[:, None]
        age = (learned[:, None] // per_task - 1 - np.arange(tasks)) / tasks
        arrays = {
            "learned": learned,
            "diverged": np.zeros((counts, self.streams), np.int8),
            "tuning_score": noisy(level[:, None] * (1 - 0.3 * off_peak), counts, len(off_peak), 4),
            "chosen": np.full(counts, len(rates) // 2),
            "final_task_score": noisy(skill * (1 - 0.6 * age[-1]), self.streams, tasks),
            "forgetting": np.where(age < 0, np.nan, noisy(skill * (1 - 0.6 * age), counts, tasks)),
        }
        if config["evaluation"].get("tuning_streams") == 0:
            del arrays["tuning_score"]
            arrays["chosen"], rates = np.zeros(counts, int), rates[:1]
        if rates:
            arrays["candidate_lr"] = np.array(rates)
        if self.dataset == "sine":
            return arrays | {"test_mse": noisy(level, counts, self.streams)}
        return arrays | {
            "test_accuracy": noisy(level, counts, self.streams),
            "train_accuracy": noisy(level + 0.1, counts, self.streams),
        }

    def _statistics(self, generator):
        features = np.maximum(generator.normal(-2 * self.skill, 1, (20, self.features)), 0)
        return {
            "active_fraction": np.array((features > 0).mean()),
            "dead_fraction": np.array((features == 0).all(axis=0).mean()),
            "mean_activation": features.mean(axis=0).astype(np.float32),
            "sample_activation": features[:3].astype(np.float32),
        }


def scoring(scores, *labels, learned=(50,), **options):
    """A point with these test accuracies: one for all, or `[seed]`, or `[seed, stream]`."""

    def of_seed(seed):
        return np.broadcast_to(scores if np.isscalar(scores) else scores[seed], (len(learned), 6))

    return FakePoint(*labels, learned=learned, arrays={"test_accuracy": of_seed}, **options)


def on_mnist(learner, label=None, scenario="class_incremental", capacity=None, **options):
    """A point under the protocol of the DER++ paper."""
    is_split = scenario.endswith("_incremental")
    protocol = {
        "scenario": {"kind": scenario},
        "classes_per_task": 2 if is_split else 10,
        "class_order": "index",
        "train_samples": "all",
        "test_samples": "all",
        "frozen_layers": 0,
        "reset": "network",
    }
    online = {"online": {"capacity": capacity} if capacity else {}}
    learned = (2, 4, 6, 8, 10) if is_split else tuple(range(1, 21))
    usual = {"dataset": "mnist", "features": 100, "evaluation": protocol, "tables": online}
    return FakePoint(
        "scratch", label or learner, learner=learner, learned=learned, **usual | options
    )


def point_of(by_seed, pretrain="arm", online="sgd", **evaluation):
    """Make a point of `{seed: its streams' accuracies}`, without storing anything."""
    config = FakePoint(evaluation=evaluation).config(0)
    runs = []
    for seed, streams in by_seed.items():
        scores = np.array(streams, ndmin=2)
        arrays = {"learned": np.array([5]), "test_accuracy": scores, "diverged": scores < 0}
        entry = {"pretrain": pretrain, "online": online, "axes": {}, "seed": seed}
        attributes = {"metric": "test_accuracy", "shuffled_passes": 0}
        runs.append(FinishedRun(entry, arrays, attributes, config))
    return PointResults(runs)


def write_study(root, points, seeds=(0,), name="study", spec=None):
    """Store a finished study of `points`, and return its `Store`."""
    store = Store(root)
    store.create()
    entries = []
    for point, seed in itertools.product(points, seeds):
        entries.append(entry := point.entry(seed))
        write_result(store, entry["id"], point.result(seed))
        steps = list(range(100, 3100, 100))
        history = {
            "step": steps,
            "loss": [(500 + 50 * seed) / step for step in steps],
            "validation_step": [],
            "validation_score": [],
        }
        if point.pretrain != "scratch":
            write_json(store.history(entry["pretraining_id"]), history, durable=False)
    manifest = {"format_version": FORMAT_VERSION, "name": name, "description": "Made up."}
    store.write_manifest(manifest | {"runs": entries} | ({"spec": spec} if spec else {}))
    return store


def _id(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
