"""An own learner that is stopped at every event repeats no step, and gives the same numbers."""

import pytest
import torch

from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.own_evaluation import OwnEvaluation
from own_code.study import from_scratch

TELLING = """
class Mine(Own):
    def learn(self, *given):
        sys.seen.append("learn")
        return super().learn(*given)
    def predict(self, *given):
        sys.seen.append((outputs := super().predict(*given)).tolist())
        return outputs
"""
BUFFERS_ALONE = """
class Own(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.register_buffer("weight", torch.randn(outputs, features))
    def learn(self, inputs, targets):
        self.weight = self.weight.index_add(0, targets, F.dropout(inputs))
    def predict(self, inputs):
        return inputs @ self.weight.T
"""
RESUMING = {
    "an optimiser and batch normalisation": "Own = Trainer",
    "buffers alone": BUFFERS_ALONE,
    "a Buffer, a list, a counter and a generator": """
import numpy as np
RNG = np.random.default_rng(0)
class Own(Trainer):
    steps = 0
    def __init__(self, network):
        super().__init__(network)
        self.buffer, self.rows = oml_runner.Buffer(5), []
    def loss(self, inputs, targets):
        self.steps += 1
        self.rows += list(inputs)
        self.buffer.add(inputs + RNG.normal() * sum(self.rows) / self.steps, targets)
        return super().loss(*self.buffer.sample(4))
""",
    "a teacher, a new optimiser and leftover gradients": """
class Own(Trainer):
    teacher = None
    def learn(self, inputs, targets):
        self.loss(inputs, targets).backward()
        if self.teacher is not None:
            assert not self.teacher.encoder.training
            F.mse_loss(self.network(inputs), self.teacher(inputs)).backward()
        self.optimizer.step()
    def end_task(self):
        self.teacher, self.network = self.network.eval(), copy.deepcopy(self.network).train()
        self.optimizer = torch.optim.SGD(self.network.parameters(), 0.1, momentum=0.9)
""",
    "layers that freeze": """
class Own(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network
    def learn(self, inputs, targets):
        F.cross_entropy(self.network(inputs), targets).backward()
        torch.optim.SGD(self.parameters(), 0.1).step()
        self.zero_grad()
    def end_task(self):
        self.network.encoder.requires_grad_(False).eval()
    def predict(self, inputs):
        return self.network(inputs)
""",
    "a batched learner with an object as its state": """
import types
class Own(oml_runner.Learner):
    def start(self, copies):
        return types.SimpleNamespace(weight=copies.zeros(copies.outputs, copies.features))
    def learn(self, copies, state, inputs, targets):
        sums = F.one_hot(targets.flatten(1), copies.outputs).mT.float() @ inputs.flatten(1, 3)
        return types.SimpleNamespace(weight=state.weight + sums)
    def predict(self, copies, state, inputs):
        return inputs @ state.weight.mT
""",
}
RESTARTING = {
    "a compiled object": """
class Own(Trainer):
    def __init__(self, network):
        super().__init__(network)
        self.count = bytearray(1)
    def loss(self, inputs, targets):
        self.count[0] += 1
        return self.count[0] ** 2 * super().loss(inputs, targets)
""",
    "a new view of a weight": """
class Own(Trainer):
    bias = None
    def loss(self, inputs, targets):
        self.bias = self.network.head[-1].bias.detach() if self.bias is None else self.bias
        return super().loss(inputs + self.bias[0], targets)
""",
}


@pytest.fixture
def attempts(monkeypatch, seen):
    """Return a function that runs a study in attempts of so many events, and gives what it saw."""
    events, step = [], OwnEvaluation.step
    monkeypatch.setattr(OwnEvaluation, "step", lambda self: (events.append(1), step(self)))

    def run(study, lengths, *overrides, between=lambda: None):
        plan = study.plan(*overrides, prepare=True)
        seen.clear()
        for count, length in enumerate(lengths, 1):
            events.clear()
            torch.seed()
            if not study.work_on(plan, lambda length=length: len(events) >= length):
                return list(seen), count
            between()
        raise AssertionError(study.log(study.ids(*overrides)[1]))

    return run


@pytest.mark.parametrize("name", RESUMING)
def test_it_goes_on_from_every_event(name, tmp_path, attempts):
    calm, stopped = (from_scratch(tmp_path / f, RESUMING[name] + TELLING) for f in "ab")
    expected, _ = attempts(calm, [99])
    found, count = attempts(stopped, [1] * 20)
    assert count >= 7
    assert found.count("learn") == (4 if "batched" in name else 6)
    assert found == expected


@pytest.mark.parametrize("name", RESTARTING)
def test_what_cannot_be_saved_starts_its_stream_again(name, tmp_path, attempts):
    calm, stopped = (from_scratch(tmp_path / f, RESTARTING[name] + TELLING) for f in "ab")
    expected, _ = attempts(calm, [99])
    found, _ = attempts(stopped, [2, 99])
    assert found == ["learn", "learn", *expected]
    assert "an interrupted stream starts again" in stopped.log(stopped.ids()[1])


def test_a_checkpoint_of_only_a_state_dict_resumes(tmp_path, attempts):
    calm, stopped = (from_scratch(tmp_path / f, BUFFERS_ALONE + TELLING) for f in "ab")
    path = stopped.store.evaluation_checkpoint(stopped.ids()[1])

    def strip():
        saved = checkpoints.load(path)
        del saved["state"]["rollout"]["around"]
        checkpoints.save(path, saved)

    assert attempts(stopped, [3, 99], between=strip)[0] == attempts(calm, [99])[0]


def test_a_scenarios_map_may_keep_a_generator(tmp_path, attempts):
    text = """
Own = Trainer
class Shaking(oml_runner.Scenario):
    def split(self, data, rng):
        for _ in range(2):
            yield oml_runner.Task(range(7), range(9), lambda x: x + rng.normal(), shuffle=True)
"""
    calm, stopped = (from_scratch(tmp_path / folder, text + TELLING) for folder in "ab")
    overrides = "evaluation.scenario.kind=mine.py:Shaking", "evaluation.learned=[1, 2]"
    assert attempts(stopped, [1] * 20, *overrides)[0] == attempts(calm, [99], *overrides)[0]
