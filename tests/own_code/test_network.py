"""A learner that trains the network, ends tasks, or asks for each sample's task."""

import numpy as np
import pytest
import torch
from torch import nn

from oml_runner import InputError, evaluate_online
from own_code.study import from_scratch

PLAIN = "class Mine(Trainer): pass"


def run(study, seen, *overrides):
    """Return what the learner saw in the run, without planning's trials."""
    plan = study.plan(*overrides, prepare=True)
    seen.clear()
    assert study.work_on(plan) == 0, study.log(study.ids(*overrides)[1])
    return list(seen)


@pytest.mark.parametrize(("frozen", "width", "matrices"), [(0, 6, 3), (1, 8, 2), ("encoder", 5, 1)])
def test_it_gets_the_layers_after_the_frozen_ones(tmp_path, seen, frozen, width, matrices):
    text = """
class Mine(Trainer):
    def __init__(self, outputs, network, *, features):
        super().__init__(network)
        sys.seen.append((features, outputs, sum(w.ndim == 2 for w in network.parameters())))
    def loss(self, inputs, targets):
        sys.seen.append(inputs.shape)
        return super().loss(inputs, targets)
"""
    found = run(from_scratch(tmp_path, text), seen, f"evaluation.frozen_layers={frozen}")
    assert found == [(5, 4, matrices), *[(3, width), (3, width), (2, width)] * 2]


def test_a_learner_on_features_names_its_sizes_freely_and_may_have_a_network_setting(
    tmp_path, seen
):
    text = """
class Mine(nn.Linear):
    def __init__(self, outputs, n, network="small"):
        super().__init__(outputs, n)
        sys.seen.append((outputs, n, network))
    def learn(self, inputs, targets):
        sys.seen.append("learn")
    def end_task(self):
        sys.seen.append((self.training, torch.is_grad_enabled()))
        self.weight.data += 1
        self.bias.data += 1
    def predict(self, inputs):
        return self(inputs)
"""
    found = run(
        from_scratch(tmp_path, text), seen, "online.mine.network=big", "evaluation.epochs=2"
    )
    assert found[1:] == [(5, 4, "big"), *(["learn"] * 6 + [(True, True)]) * 2]


@pytest.mark.parametrize("overrides", [[], ["evaluation.training_mode=false"]])
def test_training_mode_holds_whatever_the_learner_switches(tmp_path, seen, overrides):
    text = """
class Mine(Trainer):
    def learn(self, inputs, targets):
        self.train()
        super().learn(inputs, targets)
    def end_task(self):
        sys.seen.append(int(self.network.encoder.layers[0].norm.num_batches_tracked))
    def predict(self, inputs):
        assert not any(part.training for part in self.modules())
        return super().predict(inputs)
"""
    assert run(from_scratch(tmp_path, text), seen, *overrides) == ([0, 0] if overrides else [3, 6])


WITH_TASKS = """
class Mine(Trainer):
    def __init__(self, network, features):
        super().__init__(network)
        self.heads = nn.ModuleList(nn.Linear(features, 4) for _ in range(2))
    def learn(self, inputs, targets, task):
        sys.seen.append(task.dtype == torch.int64 and task.equal(targets // 2))
        self.heads[task[0]].weight.data += 1
        self.heads[task[0]].bias.data += 1
        super().learn(inputs, targets)
    def predict(self, inputs, *, task):
        return F.one_hot(2 * task, 4).float()
"""


def test_the_task_arrives_where_the_scenario_tells_it(tmp_path, seen):
    study = from_scratch(tmp_path, WITH_TASKS)
    assert "needs `task` in predict, which class_incremental doesn't tell" in study.refusal()
    assert run(study, seen, by_task := "evaluation.scenario.kind=task_incremental") == [True] * 6
    assert (study.scores(by_task)["test_accuracy"] == 0.5).all()
    study.edit("mine.py", "task):\n        return F.one_hot(2 * task, 4).float()", "task=None):\n")
    study.edit("mine.py", "task=None):\n", "task=None):\n        assert task is None\n")
    study.edit("mine.py", "is None\n", "is None\n        return self.network(inputs)")
    assert run(study, seen) == [True] * 6


ACCEPTED = {
    "an old copy": """
class Mine(Trainer):
    def __init__(self, network):
        super().__init__(network)
        self.old = copy.deepcopy(network).eval()
    def loss(self, inputs, targets):
        assert not self.old.training
        return super().loss(inputs, targets) + F.mse_loss(self.network(inputs), self.old(inputs))
""",
    "a copy that is trained when a task ends": """
class Mine(Trainer):
    def learn(self, inputs, targets):
        self.batch = inputs, targets
    def end_task(self):
        self.students = [Trainer(copy.deepcopy(self.network))]
        self.students[0].learn(*self.batch)
    def predict(self, inputs):
        return self.students[0].eval().predict(inputs)
""",
    "training in predict": """
class Mine(Trainer):
    def learn(self, inputs, targets):
        self.batches = [(inputs, targets)]
    def predict(self, inputs):
        with torch.enable_grad():
            while self.batches:
                super().learn(*self.batches.pop())
        return self.network(inputs)
""",
    "a head of its own": """
class Mine(Trainer):
    def __init__(self, network, features, outputs):
        super().__init__(nn.Sequential(network.encoder, nn.Linear(features, outputs)))
""",
    "a file that is read when a task ends": """
class Mine(Trainer):
    def end_task(self):
        open(__file__.replace("mine.py", "tiny.toml")).close()
""",
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_planning_accepts(name, tmp_path):
    assert from_scratch(tmp_path, ACCEPTED[name]).work() == [0]


HEAD_ALONE = """
class Mine(Trainer):
    def learn(self, inputs, targets):
        self.network.head[-1].bias.data[targets] += 1
"""
THROUGH = "pretrain.through={kind='through_learner',learner.kind='mine.py:Mine',steps=1}"
INIT = "class Mine(Trainer):\n def __init__(self, network):\n  super().__init__(network)\n  "


@pytest.mark.parametrize(
    ("text", "overrides", "cause"),
    [
        (HEAD_ALONE, [], "never trains the encoder's layers in its network"),
        (f"{INIT}self.extra = nn.Linear(2, 3, False)", [], "starting values of extra.weight"),
        (f"{INIT}network.haed", [], "mine.py, line 23, in __init__: AttributeError"),
        (f"{INIT}self.network = network.encoder", [], "here [7, 4], but returns the shape [7, 5]"),
        (f"{INIT}pass\n def end_task(self, task): pass", [], "has no method end_task(self)"),
        (PLAIN, ["online.mine.network=1"], "has no such setting"),
        (PLAIN, [THROUGH], "trains a copy of the network, which passes no gradient back"),
    ],
)
def test_planning_refuses(tmp_path, monkeypatch, text, overrides, cause):
    monkeypatch.setattr("oml_runner.nn.trial._STEPS", 100)
    assert cause in from_scratch(tmp_path, text).refusal(*overrides)


def test_a_learner_may_leave_alone_a_network_that_is_only_the_head(tmp_path):
    assert from_scratch(tmp_path, HEAD_ALONE).work("evaluation.frozen_layers=encoder") == [0]


def test_pretraining_through_a_learner_ends_its_tasks(tmp_path, seen):
    text = """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.rows, self.means = [], []
    def learn(self, inputs, targets):
        self.rows.append(inputs)
    def end_task(self):
        sys.seen.append(len(self.rows))
        self.means, self.rows = [*self.means, torch.cat(self.rows).mean(0)], []
    def predict(self, inputs):
        return F.pad(inputs @ torch.stack(self.means).T, (0, 4 - len(self.means)))
"""
    episode = "pretrain.through={tasks=4,shots=2}"
    assert run(from_scratch(tmp_path, text), seen, THROUGH, episode)[:5] == [2, 2, 2, 2, 3]


@pytest.mark.parametrize(
    "scenario", [{"kind": "task_incremental"}, {"kind": "permuted", "tasks": 2}]
)
def test_evaluate_online_gives_it_images_and_a_copy_of_the_encoder(
    tmp_path, monkeypatch, seen, scenario
):
    text = """
class Mine(Trainer):
    def learn(self, inputs, targets, task):
        sys.seen.append((inputs.shape[1:], self.network.training, int(task[0])))
        super().learn(inputs, targets)
"""
    monkeypatch.chdir(from_scratch(tmp_path, text).folder)
    monkeypatch.setattr("oml_runner.nn.trial._STEPS", 100)
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh())
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    data = torch.randn(4, 1, 1, 5, 5) + 0.1 * torch.randn(4, 20, 1, 5, 5)
    protocol = {"scenario": scenario, "classes_per_task": 2, "batch_size": 5, "streams": 2}
    tables = {"online": {"kind": "mine.py:Mine"}, "evaluation": protocol | {"frozen_layers": 0}}
    scores = evaluate_online(encoder, test=data, **tables)
    assert set(seen[-12:]) >= {((1, 5, 5), True, 1)}
    assert scores.sizes["learned"] == 2
    np.testing.assert_array_less(0.9, scores.test_accuracy[0])
    torch.testing.assert_close(encoder.state_dict(), before)
    from_scratch(tmp_path, HEAD_ALONE)
    with pytest.raises(InputError, match="never trains the encoder's layers"):
        evaluate_online(encoder, test=data, **tables)
