"""Scoring many classes on a narrow encoder makes no tensor that grows with their square."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from oml_runner import evaluate_online
from oml_runner.engine import scoring
from oml_runner.engine.allocations import bytes_per_sample

CLASSES, FEATURES, BUDGET = 150, 8, 2**20

NEIGHBOURS = """
import torch
from torch import nn

class Neighbours(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.register_buffer("stored", torch.zeros(outputs, features))

    def learn(self, inputs, targets):
        self.stored[targets] = inputs

    def predict(self, inputs):
        return -(inputs[:, None] - self.stored).square().sum(2)
"""


class Largest(TorchFunctionMode):
    size = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.nbytes)
        return result


LEARNERS = {
    "prototypes": {"kind": "prototypes"},
    "lda": {"kind": "lda", "shrinkage_candidates": [0.1, 1.0]},
    "ridge": {"kind": "ridge", "penalty_candidates": [0.1, 1.0], "random_features": 200},
    "gemcl": {"kind": "gemcl", "alpha_candidates": [1.0], "beta_candidates": [0.1, 1.0]},
    "student": {"kind": "gemcl", "predictive": "student", "beta_candidates": [1.0]},
    "pglr": {"kind": "pglr", "lr_candidates": [1.0, 5.0]},
    "matching": {"kind": "matching", "sharpness_candidates": [1.0, 5.0]},
    "sgd": {"kind": "sgd", "lr_candidates": [0.01, 0.1]},
    "own": {"kind": "neighbours.py:Neighbours"},
}


@pytest.mark.parametrize("name", LEARNERS)
def test_no_tensor_exceeds_the_budget_and_the_scores_stay(name, tmp_path, monkeypatch):
    (tmp_path / "neighbours.py").write_text(NEIGHBOURS)
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    data = rng.normal(size=(2, CLASSES, 1, FEATURES)) + rng.normal(size=(2, CLASSES, 15, FEATURES))
    test, validation = data.astype(np.float32)
    sizes = {"streams": 1, "tuning_streams": 1, "train_samples": 1, "test_samples": 14}

    def evaluated():
        with Largest() as largest:
            result = evaluate_online(
                nn.Identity(),
                test=test,
                validation=validation,
                online=LEARNERS[name],
                evaluation={"learned": [CLASSES], **sizes},
            )
        return largest.size, float(result.test_accuracy.mean())

    whole, expected = evaluated()
    monkeypatch.setattr(scoring, "_SCORING_BYTES", BUDGET)
    largest, found = evaluated()
    assert largest <= BUDGET < whole
    assert found == pytest.approx(expected, abs=1e-3)


def test_work_that_does_not_grow_with_the_samples_is_not_counted():
    kept = []

    def predict(inputs):
        if not kept:
            kept.append(torch.ones(1000, 1000))
        return inputs @ torch.ones(4, 500)

    assert bytes_per_sample(predict, torch.ones(3, 1, 4)) == 3 * 500 * 4
