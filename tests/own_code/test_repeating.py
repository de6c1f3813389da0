"""Own code gives the same numbers every time, also after a resume."""

import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from oml_runner import evaluate_online, load_encoder
from oml_runner.datasets.user_function import read_arrays
from oml_runner.run.worker import checkpoints
from own_code.study import FILES, OwnStudy, with_learner

# Each has random numbers, and another way of holding what it has learned.
LEARNERS = {
    "growing buffers": """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.outputs, self.project = outputs, nn.Linear(features, 5).requires_grad_(False)
        self.register_buffer("keys", torch.empty(0, 5))
        self.register_buffer("labels", torch.empty(0))
    def learn(self, inputs, targets):
        self.keys = torch.cat([self.keys, F.dropout(self.project(inputs))])
        self.labels = torch.cat([self.labels.long(), targets])
    def predict(self, inputs):
        nearest = torch.cdist(self.project(inputs), self.keys).argmin(1)
        return F.one_hot(self.labels[nearest], self.outputs)
""",
    "extra state": """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.outputs, self.pairs = outputs, []
    def get_extra_state(self):
        return self.pairs
    def set_extra_state(self, state):
        self.pairs = state
    def learn(self, inputs, targets):
        self.pairs.append((F.dropout(inputs), targets))
    def predict(self, inputs):
        keys, labels = map(torch.cat, zip(*self.pairs))
        return F.one_hot(labels[torch.cdist(inputs, keys).argmin(1)], self.outputs)
""",
    "batched and growing": """
class Mine(oml_runner.Learner):
    def start(self, copies):
        noise = torch.stack([torch.rand(copies.features, generator=g) for g in copies.generators()])
        return {"noise": noise, "seen": (copies.zeros(0, copies.features), copies.zeros(0).long())}
    def learn(self, copies, state, inputs, targets):
        new = inputs.flatten(1, 3) * state["noise"][:, None], targets.flatten(1)
        return state | {"seen": tuple(torch.cat(pair, 1) for pair in zip(state["seen"], new))}
    def predict(self, copies, state, inputs):
        keys, labels = state["seen"]
        nearest = torch.cdist(inputs, keys).argmin(2)
        return F.one_hot(labels.gather(1, nearest), copies.outputs).float()
""",
}


def disturb_the_global_generators():
    for module in (random, np.random, torch):
        module.seed()


@pytest.mark.parametrize("name", ["perceptron", *LEARNERS])
def test_a_run_that_stops_every_few_steps_ends_as_an_undisturbed_one(name, tmp_path):
    calm, stopped = (
        with_learner(tmp_path / folder, LEARNERS[name])
        if name in LEARNERS
        else OwnStudy(tmp_path / folder).with_files()
        for folder in ("calm", "stopped")
    )
    assert calm.work() == [0], calm.log(calm.ids()[1])
    checkpoint, mid_stream = stopped.store.evaluation_checkpoint(stopped.ids()[1]), False
    for patience in range(3, 40):
        disturb_the_global_generators()
        calls = iter(range(patience))
        if stopped.work(stop_when=lambda calls=calls: next(calls, None) is None) == [0]:
            break
        if checkpoint.exists() and (rollout := checkpoints.load(checkpoint)["state"]["rollout"]):
            mid_stream |= rollout.get("done", rollout.get("events")) > 0
    assert stopped.numbers() == calm.numbers()
    assert mid_stream
    assert "resumed at step" in stopped.log(stopped.ids()[0])


ODD_LAYERS = """
import torch
from torch import nn

OFFSET = torch.randn(6)

class Tiny(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("mixing", torch.randn(6, 6), persistent=False)
        self.linear, self.calls = nn.Linear(6, width), 0
        self.table = nn.Embedding(2, width, sparse=True)

    def forward(self, inputs):
        self.calls += self.training
        shift = self.table((inputs[:, 0] > 0).long())
        return self.linear(inputs @ self.mixing + OFFSET) / (1 + self.training * self.calls) + shift
"""
ODD_METHOD = """
import enum

import torch
from torch import nn

from layers import Tiny
from oml_runner import Oml

class Norm(enum.Enum):
    one = "l1"

class Noisy(Oml):
    weights: tuple[float, float] = (1.0, 1.0)
    norm: Norm = Norm.one
    _calls: int = 0

    def prepare(self, network):
        network.register_buffer("queue", None)
        network.head = nn.Sequential(nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, network.widths[-1]))

    def loss(self, step):
        network = step.network
        assert isinstance(network.encoder.layers[0].module, Tiny) and self.norm is Norm.one
        self._calls += 1
        earlier = [] if network.queue is None else [network.queue]
        network.queue = torch.cat([*earlier, step.features.detach()])
        drift = (step.features - network.queue.mean(0)).abs().mean()
        return super().loss(step) + self.weights[1] * drift / self._calls
"""


def test_state_outside_the_parameters_outlives_a_resume_and_loads(tmp_path):
    method = "{weights=[1, 2.5], norm='l1', validation={every=3,learned=2,train_samples=4}}"
    overrides = [f"pretrain.mine={method}", "seeds=[1]", "evaluation.reset=last_layer"]
    overrides += [
        "online.sgd={kind='sgd', lr_candidates=[0.01]}",
        "evaluation.representation_samples=100",
    ]
    files = FILES | {"layers.py": ODD_LAYERS, "method.py": ODD_METHOD}
    calm, stopped = (OwnStudy(tmp_path / name).with_files(files) for name in ("calm", "stopped"))
    activation = calm.scores(*overrides)["mean_activation"]
    disturb_the_global_generators()
    pretraining = stopped.plan(*overrides).units[0].pretraining
    stopped.stop_midway(stopped.store.pretraining_checkpoint(pretraining.id), *overrides)
    stopped.scores(*overrides)
    assert stopped.numbers() == calm.numbers()
    inputs = torch.from_numpy(read_arrays(pretraining.decoded).inputs[:100])
    features = load_encoder(calm.store.root, "mine", trust_code=True)(inputs).detach()
    assert_allclose(features.mean(0), activation, atol=1e-5)


def test_seeds_differ_and_a_layer_that_is_random_in_evaluation_repeats(study, tmp_path):
    study.edit("layers.py", "self.body(inputs)", "nn.functional.dropout(self.body(inputs))")
    first = study.scores()["mean_activation"]
    study.store.result(study.ids()[1]).unlink()
    disturb_the_global_generators()
    assert_array_equal(study.scores()["mean_activation"], first)
    assert not np.allclose(study.scores("seeds=[1]")["mean_activation"], first)


def test_planning_and_evaluating_leave_a_callers_random_numbers_alone(study):
    def draws():
        return random.random(), np.random.rand(), torch.rand(()).item()

    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)

    data = torch.rand(3, 20, 2)
    seed()
    expected = draws()
    seed()
    study.plan()
    online, protocol = {"kind": "learner.py:Perceptron"}, {"learned": [2], "streams": 1}
    evaluate_online(
        torch.nn.Identity(), test=data, validation=-data, online=online, evaluation=protocol
    )
    assert draws() == expected
