"""Own code gives the numbers of a plain loop or of the built-in kind."""

import pytest
import torch
from numpy.testing import assert_array_equal

from oml_runner import load_encoder
from oml_runner.core.errors import InputError
from oml_runner.study.storage.results import read_result
from own_code.study import SPEC, with_learner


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
                return np.random.rand(50, 2), np.full(50, 5), first + np.arange(50) % 5
            return {"train": split(0), "validation": split(5), "test": split(10)}
        """,
    )
    method = "pretrain.mine={learner.kind='mine.py:Mine',steps=150,lr=0.2,schedule='cosine'}"
    assert study.scores(method)["test_mse"].max() < 1e-3
    with pytest.raises(InputError, match="starting values of level"):
        study.plan(method, "online.mine.kind=mine.py:Other")


def test_a_method_without_its_penalty_trains_as_its_parent(study):
    def weights(*overrides):
        study.scores(*overrides)
        return load_encoder(study.store.root, "mine", trust_code=True).state_dict()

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
    protocol = ["evaluation.frozen_layers=0", "evaluation.keep_copies=true"]
    assert not study.scores(*overrides, *protocol)["diverged"].any()
    table = load_encoder(study.store.root, "mine", trust_code=True).layers[0].module.table
    assert torch.equal(table.weight, torch.eye(16))
    # ANML swaps the LSTM's weights at every inner step.
    anml = "pretrain.gated={kind='anml',steps=2,model.gate=[{kind='linear',width=2}]}"
    assert study.work(*overrides, *protocol, anml, only=["gated"]) == [0]
