import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from oml_analysis import load_study
from oml_runner import InputError, OmlError, evaluate_online, load_encoder, oml_loss, run_spec
from oml_runner.datasets.sine import Sine, SineProblem
from support.commands import write_spec

DOCS = Path(__file__).parents[1] / "docs"


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


def test_the_examples_of_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(examples("python.md"), names)
    assert names["study"].sizes["run"] == 2
    untrained = {**names, "encoder": nn.Sequential(nn.Linear(40, 128), nn.ReLU())}
    exec(examples("python.md").partition("optimizer.step()")[2], untrained)
    assert names["scores"].test_accuracy.mean() > untrained["scores"].test_accuracy.mean() + 0.1
    exec(examples("analysis.md").replace('"quickstart"', '"quickstart-smoke"'), names)
    assert (tmp_path / "quickstart.nc").exists()


def test_a_loaded_encoder_gives_the_features_that_its_run_stored(tmp_path):
    overrides = ["seeds=[0, 1]", "pretrain.oml.lr=0.01"]
    run_spec(write_spec(tmp_path), tmp_path / "results", overrides=overrides)
    study = load_study(tmp_path / "results")
    inputs = SineProblem(Sine(kind="sine"), 0, torch.device("cpu")).training_inputs(20)
    for name in ("oml seed=1", study.pretraining_id.values[1][:8]):
        features = load_encoder(tmp_path / "results", name)(inputs).detach()
        np.testing.assert_allclose(features.mean(0), study.mean_activation[1], atol=1e-6)
    with pytest.raises(InputError, match="fits 2 runs"):
        load_encoder(tmp_path / "results", "oml")


def test_run_spec_raises_on_bad_input_and_on_a_failed_run(tmp_path):
    spec, results = write_spec(tmp_path), tmp_path / "results"
    with pytest.raises(InputError, match="Did you mean 'steps'"):
        run_spec(spec, results, overrides=["pretrain.oml.step=1"])
    with pytest.raises(OmlError, match="Some runs failed"):
        run_spec(spec, results, overrides=["pretrain.oml.inner_lr=1e9"])
    with pytest.raises(InputError, match="isn't trained yet"):
        load_encoder(results, "oml")


class Cosine(nn.Linear):
    def forward(self, features):
        return 3 * F.linear(F.normalize(features), F.normalize(self.weight), self.bias)


def tied(outputs):
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Linear(6, outputs))


def hooked(outputs):
    head = nn.Linear(6, outputs)
    head.register_forward_hook(lambda module, inputs, result: 2 * result)
    return head


HEADS = {
    "dense": lambda outputs: nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, outputs)),
    "tanh": lambda outputs: nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, outputs)),
    "no bias": lambda outputs: nn.Linear(6, outputs, bias=False),
    "subclass": lambda outputs: Cosine(6, outputs),
    "weight norm": lambda outputs: nn.utils.parametrizations.weight_norm(nn.Linear(6, outputs)),
    "tied": tied,
    "hooked": hooked,
}


@pytest.mark.parametrize("classes", [3, None])
@pytest.mark.parametrize("name", HEADS)
def test_oml_loss_is_the_textbook_loop_on_any_head(classes, name):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Tanh()).double()
    head = HEADS[name](classes or 1).double()
    inputs = torch.randn(10, 1, 5).double()
    targets = torch.randint(classes, (10,)) if classes else torch.randn(10, 1).double()

    def loss_at(weights, rows):
        outputs = functional_call(head, weights, encoder(inputs[rows]).flatten(1))
        return (F.cross_entropy if classes else F.mse_loss)(outputs, targets[rows])

    fast = dict(head.named_parameters())
    for rows in torch.arange(6).split(2):
        gradients = torch.autograd.grad(loss_at(fast, rows), list(fast.values()), create_graph=True)
        fast = {name: w - 0.1 * g for (name, w), g in zip(fast.items(), gradients, strict=True)}
    pairs = (inputs[:6], targets[:6]), (inputs[6:], targets[6:])
    losses = (
        oml_loss(encoder, head, *pairs, inner_lr=0.1, batch_size=2),
        loss_at(fast, slice(6, 10)),
    )
    weights = [*encoder.parameters(), *head.parameters()]
    assert_close(*((loss, torch.autograd.grad(loss, weights)) for loss in losses))


@pytest.mark.parametrize(
    ("head", "targets", "message"),
    [
        (nn.Linear(2, 2, bias=False), torch.zeros(2), "one output"),
        (nn.Linear(2, 2), torch.zeros(2), "one output"),
        (nn.Linear(2, 2), torch.arange(3), "one target for each"),
    ],
)
def test_oml_loss_refuses_targets_that_do_not_fit(head, targets, message):
    pair = torch.zeros(2, 2), targets
    with pytest.raises(InputError, match=message):
        oml_loss(nn.Identity(), head, pair, pair, inner_lr=0.1)


def regression_tasks(count, level):
    """Task k has the one-hot input k, and the constant target `level + k`."""
    inputs = np.eye(4)[:count, None].repeat(20, axis=1)
    return inputs, level + np.arange(count)[:, None].repeat(20, axis=1)


def test_evaluate_online_on_regression_arrays_by_hand():
    scores = evaluate_online(
        nn.Identity(),
        test=regression_tasks(1, level=3.0),
        validation=regression_tasks(1, level=5.0),
        online={"kind": "sgd", "lr_candidates": [0.001, 0.01]},
        evaluation={"learned": [1], "streams": 2, "output_init": "zeros", "keep_copies": True},
    )
    # The weight and the bias each move by 2 * lr times the residual, in each of 15 steps.
    left = (1 - 4 * np.array([0.001, 0.01])) ** 30
    np.testing.assert_allclose(scores.tuning_score[0].mean("tuning_stream"), 25 * left, rtol=1e-5)
    np.testing.assert_allclose(scores.test_mse, 9 * left[1], rtol=1e-5)


def test_evaluate_online_can_train_the_encoder_and_leaves_the_original_alone():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(6, 3), nn.Tanh())
    before = encoder[0].weight.clone()
    data = torch.randn(8, 1, 6) + 0.1 * torch.randn(8, 20, 6)

    def accuracy(frozen):
        return evaluate_online(
            encoder,
            test=data,
            validation=-data,
            online={"kind": "oracle", "lr_candidates": [0.03]},
            evaluation={"learned": [8], "streams": 2, "tuning_streams": 1, "frozen_layers": frozen},
        ).test_accuracy.mean()

    assert accuracy(0) > accuracy("encoder")
    assert torch.equal(encoder[0].weight, before)
    assert encoder.training
    assert encoder[0].weight.requires_grad


def test_evaluate_online_runs_a_modules_own_forward_on_tokens():

    class Lookup(nn.Sequential):
        def forward(self, tokens):
            return self[0](tokens)

    encoder = Lookup(nn.Embedding.from_pretrained(torch.eye(4)), nn.Linear(99, 99))
    tokens = np.arange(4)[:, None, None].repeat(20, axis=1)
    online = {"kind": "oracle", "lr_candidates": [0.3]}
    protocol = {"learned": [4], "streams": 2, "tuning_streams": 1, "frozen_layers": 0}
    protocol |= {"tune_on": "test_images", "keep_copies": True}
    scores = evaluate_online(
        encoder, test=tokens, validation=tokens, online=online, evaluation=protocol
    )
    assert (scores.test_accuracy == 1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"evaluation": {"learned": [5]}}, "has 4 rows of 20 samples"),
        ({"evaluation": {"learned": [2], "stream": 1}}, "Did you mean 'streams'"),
        ({"evaluation": {"learned": [2], "frozen_layers": 3}}, "only 1 layers"),
        ({"validation": np.zeros((4, 20, 4))}, "for both"),
        ({"test": (np.zeros((4, 20, 4)), np.zeros((4, 20), int))}, "give only the inputs"),
        ({"test": np.zeros((4, 20))}, r"\[class, sample, \.\.\.\]"),
    ],
)
def test_evaluate_online_names_mistakes(change, message):
    tasks = regression_tasks(4, 0.0)
    given = {"online": {"kind": "sgd"}, "evaluation": {"learned": [2]}}
    with pytest.raises(InputError, match=message):
        evaluate_online(nn.Identity(), **{"test": tasks, "validation": tasks} | given | change)
