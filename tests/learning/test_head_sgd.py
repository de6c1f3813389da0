"""The factored updates against the textbook loop, in values and in second-order gradients."""

import importlib.util
import runpy
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oml_runner.nn.criteria import CrossEntropy, SquaredError
from oml_runner.nn.fast import head_sgd
from support.problems import seeded

pytestmark = pytest.mark.usefixtures("float64")

FEATURES = 7


def forward(weights, inputs):
    for at in range(0, len(weights), 2):
        inputs = F.linear(inputs.relu() if at else inputs, weights[at], weights[at + 1])
    return inputs


def textbook(weights, inputs, targets, lr):
    for batch, wanted in zip(inputs, targets, strict=True):
        outputs = forward(weights, batch)
        if wanted.is_floating_point():
            loss = F.mse_loss(outputs[:, 0], wanted)
        else:
            loss = F.cross_entropy(outputs, wanted)
        gradients = torch.autograd.grad(loss, weights, create_graph=True)
        weights = [w - lr * g for w, g in zip(weights, gradients, strict=True)]
    return weights


def case(classes, hidden, steps, batch, copies):
    generator = seeded()

    def leaf(*shape):
        return (0.4 * torch.randn(copies, *shape, generator=generator)).requires_grad_()

    widths = [FEATURES, *hidden, classes or 1]
    weights = [t for i, o in pairwise(widths) for t in (leaf(o, i), leaf(o))]
    shape = (copies, steps, batch)
    targets = (
        torch.randint(classes, shape, generator=generator)
        if classes
        else torch.randn(shape, generator=generator)
    )
    loss = CrossEntropy() if classes else SquaredError()
    return weights, leaf(steps, batch, FEATURES), targets, leaf(4, FEATURES), loss


def shapes(test):
    for name, values in {
        "classes": [5, None],
        "hidden": [[], [6], [6, 4]],
        ("steps", "batch"): [(1, 1), (9, 1), (70, 1), (45, 3), (3, 70), (100, 8)],
    }.items():
        test = pytest.mark.parametrize(name, values, ids=str)(test)
    return test


@shapes
def test_query_outputs_and_their_gradients_match_the_textbook(classes, hidden, steps, batch):
    weights, inputs, targets, queries, loss = case(classes, hidden, steps, batch, copies=1)
    fast = head_sgd.predict_after(weights, inputs, targets, queries, 0.05, loss)[0]
    slow = forward(textbook([w[0] for w in weights], inputs[0], targets[0], 0.05), queries[0])
    assert_close(fast, slow, rtol=1e-10, atol=1e-12)
    leaves = [*weights, inputs, queries]
    gradients = [torch.autograd.grad(outputs.sin().sum(), leaves) for outputs in (fast, slow)]
    assert_close(*gradients, rtol=1e-9, atol=1e-12)


@shapes
def test_copies_descend_independently_at_their_own_rates(classes, hidden, steps, batch):
    weights, inputs, targets, _, loss = case(classes, hidden, steps, batch, copies=2)
    rates = torch.tensor([0.05, 0.003])
    with torch.no_grad():
        online = head_sgd.descend(weights, inputs, targets, rates, loss)
    in_training = head_sgd.descend(weights, inputs, targets, rates, loss)
    for copy, lr in enumerate(rates):
        slow = textbook([w[copy] for w in weights], inputs[copy], targets[copy], lr)
        for fast in (online, in_training):
            assert_close([w[copy] for w in fast], slow, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("classes", [5, None])
def test_a_diverging_copy_leaves_the_others_alone(classes):
    weights, inputs, targets, _, loss = case(classes, [], 70, 1, copies=2)
    with torch.no_grad():
        calm = head_sgd.descend(weights, inputs, targets, torch.tensor([0.01, 0.01]), loss)
        wild = head_sgd.descend(weights, inputs, targets, torch.tensor([0.01, torch.inf]), loss)
    assert not wild[0][1].isfinite().all()
    assert torch.equal(wild[0][0], calm[0][0])


def test_the_compiled_loops_load_where_numba_can_write_no_cache(monkeypatch):
    refused = []

    def refuse(dispatcher):
        refused.append(dispatcher.__name__)
        raise RuntimeError("cannot cache function: no locator available")

    monkeypatch.setattr("numba.core.dispatcher.Dispatcher.enable_caching", refuse)
    for name in ("skipped_steps", "kernels"):
        runpy.run_path(importlib.util.find_spec(f"oml_runner.nn.fast.{name}").origin)
    assert {"tabulate", "_adam", "_sgd"} <= set(refused)
