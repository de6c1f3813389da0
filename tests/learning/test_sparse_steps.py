"""The loops that skip zeros, against torch.optim on one copy at a time."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.io.arrays import ArraySet
from oml_runner.nn import optimizers
from oml_runner.nn.criteria import CrossEntropy, WithinTask
from oml_runner.nn.fast.sparse import SparsePass
from oml_runner.nn.fast.strips import in_whole_strips
from oml_runner.nn.optimizers import WideSgdOptimizer
from support.problems import finish, make_config, make_evaluation

pytestmark = pytest.mark.usefixtures("float64")

RATES = [0.3, 0.05]


def network():
    hidden = [nn.Linear(40, 12), nn.ReLU(), nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 7)]
    return nn.Sequential(*hidden, nn.ReLU(), nn.Linear(7, 4))


def start(criterion, share):
    torch.manual_seed(0)
    networks = [network() for _ in RATES]
    weights = zip(*(own.parameters() for own in networks), strict=True)
    copies = SimpleNamespace(
        criterion=criterion, dtype=torch.float64, setting=lambda _: torch.tensor(RATES)
    )
    optimizer = WideSgdOptimizer(copies, [torch.stack(own).detach() for own in weights])
    inputs = torch.randn(2, 5, 9, 40) * (torch.rand(2, 5, 9, 40) < share)
    inputs[:, :, 0] = 0
    return networks, optimizer, inputs, torch.randint(4, (2, 5, 9))


def within_pairs(outputs, labels):
    return F.cross_entropy(outputs.view(-1, 2, 2)[range(len(labels)), labels // 2], labels % 2)


@pytest.mark.parametrize("share", [0.2, 1])
@pytest.mark.parametrize(
    ("criterion", "loss"), [(CrossEntropy(), F.cross_entropy), (WithinTask(2), within_pairs)]
)
def test_steps_on_sparse_and_dense_inputs_are_those_of_plain_sgd(criterion, loss, share):
    networks, optimizer, inputs, labels = start(criterion, share)
    optimizer.descend(inputs, labels)
    assert isinstance(optimizer.forward(inputs[:, 0]), SparsePass) == (share < 1)
    for copy, (own, rate) in enumerate(zip(networks, RATES, strict=True)):
        plain = torch.optim.SGD(own.parameters(), rate)
        for batch, wanted in zip(inputs[copy], labels[copy], strict=True):
            plain.zero_grad()
            loss(own(batch), wanted).backward()
            plain.step()
        assert_close([weight[copy] for weight in optimizer.weights], list(own.parameters()))


def test_a_copy_that_diverges_shows_it_and_leaves_the_others_alone():
    _, optimizer, inputs, labels = start(CrossEntropy(), 0.2)
    optimizer.weights[0][0, 3] = torch.nan
    optimizer.descend(inputs, labels)
    assert optimizer.weights[-1].isfinite().all(1).tolist() == [False, True]


@pytest.mark.parametrize(("samples", "inputs", "units"), [(1, 1, 1), (64, 128, 16), (70, 130, 112)])
def test_products_across_blocks_and_strips_are_torchs(samples, inputs, units):
    torch.manual_seed(0)
    matrix, bias = torch.randn(2, units, inputs), torch.randn(2, units)
    batch = torch.randn(2, samples, inputs) * (torch.rand(2, samples, inputs) < 0.6)
    forward = SparsePass([in_whole_strips(matrix.mT)[..., :units].mT, bias], batch)
    assert_close(forward.outputs, batch @ matrix.mT + bias[:, None])
    at_outputs = torch.randn(2, samples, units)
    assert_close(forward.gradients(at_outputs), [at_outputs.mT @ batch, at_outputs.sum(1)])


@pytest.mark.parametrize("kind", ["replay", "der", "agem", "ewc", "si", "icarl", "la_maml"])
def test_a_learner_ends_on_the_same_weights_with_and_without_skipping(kind, monkeypatch):
    rng, sizes = np.random.default_rng(0), np.full(4, 21)
    inputs = rng.random((sizes.sum(), 1, 6, 6)) * (rng.random((sizes.sum(), 1, 6, 6)) < 0.2)
    splits = {"train": np.arange(0), "validation": np.arange(0), "test": np.arange(4)}
    problem = ArrayProblem(ArraySet(inputs, sizes, splits, sizes - 1), torch.device("cpu"))
    protocol = {"learned": [4], "classes_per_task": 2, "batch_size": 8, "train_samples": 20}
    config = make_config(
        "images",
        model={"encoder": [{"kind": "linear", "width": 12}]},
        pretrain={"kind": "scratch"},
        online={"kind": kind, "lr_candidates": [0.1]},
        evaluation=protocol | {"reset": "network", "test_samples": 1, "tuning_streams": 1},
    )

    def final_state():
        work = make_evaluation(config, problem)
        return finish(work.start(work.likely_batches()[-1]))._state

    skipping = final_state()
    monkeypatch.setattr(optimizers, "_FEWEST_SAMPLES", 1000)
    dense = final_state()
    assert (type(skipping), type(dense)) == (WideSgdOptimizer, optimizers.SgdOptimizer)
    assert_close(skipping.tensors(), dense.tensors())
