"""Six small classes of unequal size, and a learner that notes what a scenario shows it."""

from typing import ClassVar, Literal

import numpy as np
import torch

from oml_runner import Learner
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.io.arrays import ArraySet
from oml_runner.learners import LEARNERS
from oml_runner.scenarios.protocol import StreamSupply
from support.problems import finish, make_config, make_evaluation

TRAINING, TEST = np.array([11, 8, 13, 9, 10, 12]), np.array([3, 5, 4, 4, 6, 3])
LABELS = np.arange(6).repeat(TRAINING + TEST)
IS_TEST = np.concatenate([np.arange(a + b) >= a for a, b in zip(TRAINING, TEST, strict=True)])
_rng = np.random.default_rng(0)
IMAGES = torch.tensor(
    _rng.normal(size=(6, 1, 6, 6))[LABELS] + _rng.normal(size=(len(LABELS), 1, 6, 6))
)
SCENARIOS = {
    "class": {"kind": "class_incremental"},
    "blurred": {"kind": "class_incremental", "blur": 0.3},
    "task": {"kind": "task_incremental"},
    "blurred task": {"kind": "task_incremental", "blur": 0.3},
    "domain": {"kind": "domain_incremental"},
    "permuted": {"kind": "permuted", "tasks": 3},
    "rotated": {"kind": "rotated", "tasks": 3},
}
DENSE = [{"kind": "linear", "width": 7}]
NORMALISED = [{"kind": "conv", "channels": 2, "norm": "batch"}, DENSE[0] | {"norm": "batch"}]


def study(scenario, online=None, encoder=DENSE, **protocol):
    """Return the evaluation of a spec without pretraining, on all six classes."""
    protocol = {
        "scenario": SCENARIOS[scenario],
        "learned": [1, 2, 3] if "tasks" in SCENARIOS[scenario] else [2, 4, 6],
        "classes_per_task": 2,
        "class_order": "index",
        "train_samples": "all",
        "test_samples": "all",
        "batch_size": 4,
        "epochs": 2,
        "reset": "network",
        "streams": 2,
        "tuning_streams": 0,
        "draw_samples": True,
    } | protocol
    online = online or {"kind": "sgd", "lr_candidates": [0.1]}
    tables = {"pretrain": {"kind": "scratch"}, "model": {"encoder": encoder}}
    if LEARNERS.built_in[online["kind"]].needs_meta_training:
        online = online | ({} if online["kind"] == "sb_mcl" else {"label_tokens": 6}) | {"width": 8}
        tables["pretrain"], protocol["reset"] = (
            {"kind": "through_learner", "learner": online},
            "head",
        )
    config = make_config("images", online=online, evaluation=protocol, **tables)
    supply = StreamSupply(TRAINING + TEST, TRAINING, 0, True, (1, 6, 6))
    return config.model_copy(update={"evaluation": config.evaluation.fitted_to(supply)})


def problem():
    splits = {"train": np.arange(0), "validation": np.arange(0), "test": np.arange(6)}
    return ArrayProblem(ArraySet(IMAGES.numpy(), TRAINING + TEST, splits, TRAINING), IMAGES.device)


def evaluate(config):
    return finish(make_evaluation(config, problem())).arrays()


def watched(config):
    """Return what each stream shows a learner: its batches, task ends and test samples."""
    streams = []

    class Watcher(Learner):
        kind: Literal["watcher"] = "watcher"
        adapts_encoder: ClassVar = True

        def copies_at_once(self, budget):
            return 1

        def start(self, copies):
            streams.append({"name": copies.streams[0], "tasks": [[]], "asked": []})
            return streams[-1]

        def learn(self, copies, state, inputs, targets, task=None):
            told = [None] * targets.numel() if task is None else task[0].flatten(0, 1)
            steps = zip(inputs[0].flatten(0, 1), targets[0].flatten(0, 1), told, strict=False)
            state["tasks"][-1] += steps
            return state

        def end_task(self, copies, state, samples):
            state["tasks"].append([])
            return state

        def predict(self, copies, state, inputs, task=None):
            state["asked"].append((inputs[0], task))
            return inputs.new_zeros(*inputs.shape[:2], copies.outputs)

    evaluate(config.model_copy(update={"online": Watcher()}))
    streams.sort(key=lambda stream: stream["name"])
    return [stream | {"tasks": stream["tasks"][:-1]} for stream in streams]


def rows_of(images):
    """Recognise images by their values, in whatever order a task has put those."""
    sorted_values = (x.flatten(1).sort().values for x in (images, IMAGES))
    distances, rows = torch.cdist(*sorted_values).min(1)
    assert distances.max() < 1e-5
    return rows.numpy()


def joined(batches, part):
    return torch.cat([batch[part] for batch in batches])
