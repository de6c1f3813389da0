"""Own code gives the numbers of a plain loop, and the same ones every time."""

import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from oml_runner import evaluate_online, load_encoder
from oml_runner.data import array_cache
from oml_runner.data.arrays import from_splits
from oml_runner.kinds.methods.oml import Oml
from oml_runner.learning.problems.arrays import ArrayProblem
from oml_runner.storage.results import read_result
from oml_runner.worker import checkpoints
from own_code.study import FILES, SPEC, OwnStudy
from support.problems import make_config, seeded

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\nimport oml_runner\n"
# Each has random numbers, and another way of holding what it has learned.
LEARNERS = {
    "growing buffers": """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.outputs, self.project = outputs, nn.Linear(features, 5)
        self.register_buffer("keys", torch.empty(0, 5))
        self.register_buffer("labels", torch.empty(0))
    def learn(self, inputs, targets):
        self.keys = torch.cat([self.keys, F.dropout(self.project(inputs))])
        self.labels = torch.cat([self.labels.long(), targets])
    def predict(self, inputs):
        nearest = torch.cdist(self.project(inputs), self.keys).argmin(1)
        return F.one_hot(self.labels[nearest], self.outputs)
""",
    "an optimiser": """
class Mine(nn.Linear):
    def __init__(self, features, outputs):
        super().__init__(features, outputs)
        self.optimizer = torch.optim.Adam(self.parameters(), 0.1)
    def learn(self, inputs, targets):
        F.cross_entropy(self(F.dropout(inputs)), targets).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
    def predict(self, inputs):
        return self(inputs)
""",
    "a counter": """
class Mine(nn.Linear):
    seen = 0
    def __init__(self, features, outputs):
        super().__init__(features, outputs)
    def learn(self, inputs, targets):
        self.seen += 1
        self.weight.data[targets] += inputs / self.seen
    def predict(self, inputs):
        return self(inputs)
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
RESUMES_WITHIN_A_STREAM = {"growing buffers", "extra state", "batched and growing", "perceptron"}


def with_learner(folder, text):
    spec = SPEC.replace('"learner.py:Perceptron", margin_candidates = [0.0, 1.0]', '"mine.py:Mine"')
    return OwnStudy(folder, spec).with_files(FILES | {"mine.py": HEADER + text})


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
    # A learner that starts its stream again needs ever longer attempts.
    for patience in range(3, 40):
        disturb_the_global_generators()
        calls = iter(range(patience))
        if stopped.work(stop_when=lambda calls=calls: next(calls, None) is None) == [0]:
            break
        if checkpoint.exists() and (rollout := checkpoints.load(checkpoint)["state"]["rollout"]):
            mid_stream |= rollout["done"] > 0
    assert stopped.numbers() == calm.numbers()
    assert mid_stream == (name in RESUMES_WITHIN_A_STREAM)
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
    pretraining = stopped.plan(*overrides).tasks[0].pretraining
    stopped.stop_midway(stopped.store.pretraining_checkpoint(pretraining.id), *overrides)
    stopped.scores(*overrides)
    assert stopped.numbers() == calm.numbers()
    inputs = torch.from_numpy(array_cache.read(pretraining.decoded).inputs[:100])
    features = load_encoder(calm.store.root, "mine")(inputs).detach()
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
        torch.nn.Identity(), test=data, validation=data, online=online, evaluation=protocol
    )
    assert draws() == expected


def test_a_plain_class_mean_learner_scores_as_the_built_in_one(tmp_path):
    study = with_learner(
        tmp_path,
        """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.sums, self.counts = torch.zeros(outputs, features), torch.zeros(outputs)
    def learn(self, inputs, targets):
        self.sums.index_add_(0, targets, inputs)
        self.counts[targets] += 1
        inputs.zero_()
    def predict(self, inputs):
        distances = torch.cdist(inputs, self.sums / self.counts.clamp(min=1)[:, None])
        return (-distances).masked_fill(self.counts == 0, -torch.inf)
""",
    )
    hard = ["dataset.noise=1.0", "online.other.kind=prototypes"]
    own = study.scores(*hard)
    built_in = read_result(study.store.result(study.ids(*hard)[2])).arrays
    assert 0.3 < own["test_accuracy"].mean() < 1
    for name in ("test_accuracy", "train_accuracy", "forgetting", "diverged"):
        assert_array_equal(own[name], built_in[name])


def test_candidates_arrive_one_by_one_and_the_best_is_reported(tmp_path):
    text = """
class Mine(nn.Module):
    def __init__(self, features, outputs, level: float, shape: tuple[int, int] = (1, 1)):
        super().__init__()
        assert type(shape) is tuple
        self.level = level
    def learn(self, inputs, targets):
        pass
    def predict(self, inputs):
        return torch.full((len(inputs),), self.level)
"""
    study = with_learner(tmp_path, text)
    study.write(
        "data.py",
        """
        import torch

        def blobs():
            pair = lambda level: (torch.rand(5, 10, 3), torch.full((5, 10), level))
            return {"train": pair(0.0), "validation": pair(2.0), "test": pair(5.0)}
        """,
    )
    arrays = study.scores("online.mine.level_candidates=[0, 3, 7]", "online.mine.shape=[2, 3]")
    assert_array_equal(arrays["candidate_level"], [0, 3, 7])
    assert_array_equal(arrays["tuning_score"][-1, :, 0], [4, 1, 25])
    assert (arrays["test_mse"] == 4).all()


def test_an_online_arm_of_the_same_kind_starts_from_the_meta_trained_parameters(tmp_path):
    text = """
class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.level = nn.Parameter(torch.zeros(()))
        self.register_buffer("offset", torch.randn(()))
    def learn(self, inputs, targets):
        pass
    def predict(self, inputs):
        return (self.level + self.offset).expand(len(inputs), 1)

class Other(Mine):
    pass
"""
    study = with_learner(tmp_path, text)
    study.text = study.text.replace('"method.py:Noisy", steps = 4, lr = 0.01', '"through_learner"')
    study.write(
        "data.py",
        """
        import numpy as np

        def blobs():
            def split(first):
                return np.ones((50, 2)), np.full(50, 5), first + np.arange(50) % 5
            return {"train": split(0), "validation": split(5), "test": split(10)}
        """,
    )
    method = "pretrain.mine={learner.kind='mine.py:Mine',steps=150,lr=0.2,schedule='cosine'}"
    assert study.scores(method)["test_mse"].max() < 1e-3
    assert study.scores(method, "online.mine.kind=mine.py:Other")["test_mse"].min() > 1


def test_a_method_without_its_penalty_trains_as_its_parent(study):
    def weights(*overrides):
        study.scores(*overrides)
        return load_encoder(study.store.root, "mine").state_dict()

    study.edit("layers.py", "rate=0.2", "rate=0.0")
    parent = weights("pretrain.mine.kind=oml")
    torch.testing.assert_close(weights("pretrain.mine.penalty=0"), parent, rtol=0, atol=0)
    assert not torch.equal(*(next(iter(w.values())) for w in (weights(), parent)))


@pytest.mark.parametrize("reset", ["none", "head"])
def test_a_replaced_head_is_kept_whole_or_drawn_anew(study, reset):
    study.write(
        "method.py",
        """
        from torch import nn

        from oml_runner import Oml

        class Stuck(nn.Linear):
            def forward(self, features):
                return 0 * super().forward(features)

        class Noisy(Oml):
            def prepare(self, network):
                network.head = Stuck(*network.widths)
        """,
    )
    study.text = SPEC.replace('"learner.py:Perceptron", margin_candidates = [0.0, 1.0]', '"oracle"')
    accuracy = study.scores(f"evaluation={{reset='{reset}',outputs=10}}")["test_accuracy"]
    assert (accuracy[-1] == 0.25).all() == (reset == "none")


def test_tokens_an_lstm_a_frozen_embedding_and_views_of_a_convolution(study):
    study.write(
        "data.py",
        """
        import numpy as np

        def blobs():
            def split(labels):
                labels = np.tile(labels, 10)
                return np.stack([labels, labels], 1).astype(np.int16), labels
            parts = map(split, np.split(np.arange(16), [8, 12]))
            return dict(zip(["train", "validation", "test"], parts))
        """,
    )
    study.write(
        "layers.py",
        """
        import torch
        from torch import nn

        class Reader(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = nn.Embedding.from_pretrained(torch.eye(16))
                self.lstm = nn.LSTM(16, 9, batch_first=True)
            def forward(self, tokens):
                return self.lstm(self.table(tokens))[0].reshape(-1, 2, 3, 3)

        class View(nn.Module):
            def forward(self, images):
                return images.view(len(images), -1).tanh_()
        """,
    )
    study.text = SPEC.replace('"learner.py:Perceptron", margin_candidates = [0.0, 1.0]', '"sgd"')
    layers = "{kind='layers.py:Reader'},{kind='conv',channels=4,kernel=2},{kind='layers.py:View'}"
    overrides = [f"model.encoder=[{layers}]", "online.mine.lr_candidates=[0.1, 0.01]"]
    assert not study.scores(*overrides, "evaluation.frozen_layers=0")["diverged"].any()
    table = load_encoder(study.store.root, "mine").layers[0].module.table
    assert torch.equal(table.weight, torch.eye(16))


def numbered_samples():
    """The input of sample s of the function with label f is (f, s), and its target 100 f + s."""

    def split(labels):
        functions, samples = np.tile(labels, 9), np.arange(9).repeat(len(labels))
        return np.stack([functions, samples], 1) * 1.0, 100.0 * functions + samples, functions

    return {"train": split([7, -3, 40]), "validation": split([1, 2]), "test": split([9, 5, 6])}


def test_what_the_samplers_of_arrays_return(tmp_path):
    arrays = from_splits(numbered_samples(), note=pytest.fail)
    path = tmp_path / array_cache.path_of(arrays.fingerprint()).name
    array_cache.write(path, arrays)
    problem = ArrayProblem.of_arrays(array_cache.read(path), torch.device("cpu"))
    code = torch.tensor([100.0, 1.0])

    batch = problem.batch(500, seeded())
    assert_allclose(batch.inputs @ code, batch.targets)
    assert_allclose(torch.tensor([-3, 7, 40])[batch.functions], batch.inputs[:, 0])
    assert len(batch.targets.unique()) == 27

    episode = problem.episode(Oml(kind="oml", tasks=2, shots=4, queries=3, reset="zero"), seeded())
    first, second = episode.inputs[[0, 4], 0].tolist()
    assert episode.inputs[:, 0].tolist() == [first] * 4 + [second] * 4 + [first] * 3 + [second] * 3
    assert_allclose(episode.inputs @ code, episode.targets)
    assert len(episode.targets.unique()) == 14

    protocol = make_config("images").evaluation
    stream = problem.stream("test", 3, protocol, np.random.default_rng(0))
    features = problem.features(lambda inputs: inputs, samples=7)
    features.prepare(stream.test_keys)
    train, test = features(stream.train_keys), features(stream.test_keys)
    assert sorted(train[:, 0, 0].tolist()) == [5, 6, 9]
    assert (train[..., 1].sort().values == torch.arange(4)).all()
    assert (test[..., 1] == torch.arange(4, 7)).all()
    assert_allclose(train @ code, stream.train_targets)
    assert_allclose(test @ code, stream.test_targets)


def test_a_label_in_two_splits_gets_a_note():
    splits, notes = numbered_samples(), []
    from_splits(splits | {"validation": splits["test"]}, notes.append)
    assert [note.partition(".")[0] for note in notes] == [
        "the label 5 is in both validation and test"
    ]
