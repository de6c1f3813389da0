"""Regression with several outputs, against plain loops and closed forms."""

from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from oml_runner import InputError, evaluate_online, oml_loss
from oml_runner.io.arrays import from_splits
from oml_runner.learners import LEARNERS

pytestmark = pytest.mark.usefixtures("float64")

OUTPUTS = 3


@pytest.mark.parametrize("hidden", [[], [6], [6, 4]], ids=str)
@pytest.mark.parametrize(("steps", "batch"), [(70, 1), (24, 3), (3, 8)])
def test_oml_loss_takes_the_mean_over_the_outputs(hidden, steps, batch):
    torch.manual_seed(0)
    layers = [
        m for sizes in pairwise([5, *hidden, OUTPUTS]) for m in (nn.Linear(*sizes), nn.ReLU())
    ]
    encoder, head, length = nn.Linear(4, 5), nn.Sequential(*layers[:-1]), steps * batch
    inputs, targets = torch.randn(length + 4, 4), torch.randn(length + 4, OUTPUTS)

    def loss_at(fast, rows):
        return F.mse_loss(functional_call(head, fast, encoder(inputs[rows])), targets[rows])

    fast = dict(head.named_parameters())
    for rows in torch.arange(length).split(batch):
        gradients = torch.autograd.grad(loss_at(fast, rows), list(fast.values()), create_graph=True)
        fast = {name: w - 0.1 * g for (name, w), g in zip(fast.items(), gradients, strict=True)}
    pairs = (inputs[:length], targets[:length]), (inputs[length:], targets[length:])
    found = oml_loss(encoder, head, *pairs, inner_lr=0.1, batch_size=batch)
    weights, expected = (
        [*encoder.parameters(), *head.parameters()],
        loss_at(fast, slice(length, None)),
    )
    assert_close(*((loss, torch.autograd.grad(loss, weights)) for loss in (found, expected)))


def error(targets, online, **options):
    inputs = np.random.default_rng(0).normal(size=(3, 12, 4))
    protocol = {"learned": [3], "train_samples": 8, "test_samples": 4, "batch_size": 2}
    protocol |= {"streams": 2, "tuning_streams": 1, "widen": {}}
    scores = evaluate_online(
        nn.Identity(), test=(inputs, targets), online=online, evaluation=protocol, **options
    )
    return scores.test_mse.values


def one_candidate(kind, rate):
    model = LEARNERS.built_in[kind]
    lists = {key: [0.5] for key in model.model_fields if key.endswith("_candidates")}
    return {"kind": kind} | lists | ({"lr_candidates": [rate]} if "lr_candidates" in lists else {})


TARGETS = np.random.default_rng(1).normal(size=(3, 12, OUTPUTS))


@pytest.mark.parametrize("kind", ["sgd", "replay", "oracle", "mer", "ridge"])
def test_a_linear_head_learns_each_output_as_it_would_alone(kind):
    # The mean over the outputs divides each one's gradient by their number.
    alone = [error(TARGETS[..., n], one_candidate(kind, 0.02)) for n in range(OUTPUTS)]
    together = error(TARGETS, one_candidate(kind, 0.02 * OUTPUTS))
    np.testing.assert_allclose(together, np.mean(alone, 0), rtol=1e-5)


@pytest.mark.parametrize("kind", ["adam", "agem", "der", "ewc", "la_maml", "si"])
def test_the_other_gradient_learners_learn_several_outputs(kind):
    constant = np.broadcast_to([1.0, -2.0, 3.0], TARGETS.shape)
    found = error(constant, one_candidate(kind, 0.05), head_widths=[8])
    assert (found < np.square(constant).mean() / 2).all()


def test_a_learner_of_ones_own_gets_a_row_of_targets_for_each_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "last.py").write_text(
        "from torch import nn\n"
        "class Last(nn.Module):\n"
        "    def __init__(self, features, outputs):\n"
        "        super().__init__()\n"
        "    def learn(self, inputs, targets):\n"
        "        self.row = targets[-1] + 2\n"
        "    def predict(self, inputs):\n"
        "        return self.row.expand(len(inputs), -1)\n"
    )
    constant = np.broadcast_to([1.0, -2.0, 3.0], TARGETS.shape)
    np.testing.assert_allclose(error(constant, {"kind": "last.py:Last"}), 4)


@pytest.mark.parametrize(("shape", "kept"), [((), ()), ((1,), ()), ((3,), (3,)), ((2, 3), (6,))])
def test_a_data_function_may_give_each_sample_an_array_of_targets(shape, kept):
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(2, 5, 4)), rng.normal(size=(2, 5, *shape))
    by_sample = inputs.reshape(10, 4), targets.reshape(10, *shape), np.arange(2).repeat(5)
    for split in ((inputs, targets), by_sample):
        found = from_splits({"test": split}).targets
        np.testing.assert_array_equal(found, targets.reshape(10, *kept).astype(np.float32))


def test_targets_of_different_sizes_are_refused():
    inputs = np.zeros((3, 12, 4))
    with pytest.raises(InputError, match=r"regression of 2 outputs, but train has .* of 3 outputs"):
        from_splits({"train": (inputs, TARGETS), "test": (inputs, TARGETS[..., :2])})
    with pytest.raises(InputError, match="targets of other sizes"):
        error(TARGETS, {"kind": "ridge"}, validation=(inputs, TARGETS[..., :2]))
    pair = torch.zeros(2, 4), torch.zeros(2, OUTPUTS)
    with pytest.raises(InputError, match="each of a target's 3 values, but it has 1"):
        oml_loss(nn.Identity(), nn.Linear(4, 1), pair, pair, inner_lr=0.1)
