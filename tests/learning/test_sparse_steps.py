"""The loops that skip zeros, against torch.optim on one copy at a time."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from oml_runner.nn.criteria import CrossEntropy, WithinTask
from oml_runner.nn.fast.sparse import SparsePass
from oml_runner.nn.optimizers import WideSgdOptimizer

pytestmark = pytest.mark.usefixtures("float64")

RATES = [0.3, 0.05]


def network():
    """Its hidden layers have the first one's width and another, which take different loops."""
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
