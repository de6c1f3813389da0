"""The whole protocol against a loop that runs the whole network at every step."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

from oml_runner.core.seeds import numpy_generator
from oml_runner.datasets import finite_problem as finite
from oml_runner.engine.representation import Representation
from oml_runner.engine.starting_network import starting_network
from oml_runner.nn import budget
from support.problems import (
    GATE,
    drawn_blocks,
    finish,
    make_config,
    make_evaluation,
    make_problem,
    seeded,
    through_a_file,
)

pytestmark = pytest.mark.usefixtures("float64")

RATES = [0.03, 0.001]


def evaluate(config):
    return finish(make_evaluation(config)).arrays()


def plain_stream(config, name, split, length, learned, lr):
    """Each task's test and train score after learning the first `learned` tasks."""
    problem, protocol = make_problem(config), config.evaluation
    network = copy.deepcopy(
        starting_network(config.model, config.pretrain, problem, config.seed)
    ).eval()
    network.encoder.requires_grad_(False).layers[protocol.frozen_layers :].requires_grad_()
    stream = drawn_blocks(
        problem, split, length, protocol, numpy_generator(0, name[0], length, name[1])
    )
    classify = config.dataset.kind != "sine"
    train, test = (
        problem.inputs(*keys.flatten(0, 1).T).unflatten(0, keys.shape[:2]) if classify else keys
        for keys in (stream.train_keys, stream.test_keys)
    )
    rule = torch.optim.Adam if config.online.kind == "adam" else torch.optim.SGD
    optimizer = rule([weight for weight in network.parameters() if weight.requires_grad], lr)
    for inputs, targets in zip(train[:learned], stream.train_targets, strict=False):
        size = protocol.batch_size
        for x, y in zip(inputs.split(size), targets.split(size), strict=True):
            optimizer.zero_grad()
            outputs = network(x)
            (F.cross_entropy(outputs, y) if classify else F.mse_loss(outputs[:, 0], y)).backward()
            optimizer.step()

    def score(x, y):
        outputs = network(x).detach()
        return (outputs.argmax(1) == y if classify else (outputs[:, 0] - y) ** 2).double().mean()

    return [
        np.array([score(x, y) for x, y in zip(inputs[:learned], targets, strict=False)])
        for inputs, targets in ((test, stream.test_targets), (train, stream.train_targets))
    ]


BATCH_NORM = [{"kind": "conv", "channels": 3, "norm": "batch"}] * 2
CASES = {
    "frozen": ("images", {}, {}),
    "one set of streams": ("images", {"streams_per_count": False}, {}),
    "one rate": ("images", {"rate_per_count": False}, {"head_widths": [6]}),
    "dense layers learn": ("images", {"frozen_layers": 1}, {}),
    "every layer learns": ("images", {"frozen_layers": 0}, {}),
    "normalised": ("images", {"frozen_layers": 1}, {"encoder": BATCH_NORM, "unit_length": True}),
    "gated": ("images", {"frozen_layers": 1}, {"gate": GATE["images"]}),
    "views": ("images", {}, {"views": 8}),
    "views learn": ("images", {"frozen_layers": 1}, {"views": 4}),
    "gated views": ("images", {"frozen_layers": 1}, {"views": 4, "gate": GATE["images"]}),
    "on test images": ("images", {"tune_on": "test_images"}, {}),
    "on training images": ("images", {"tune_on": "train_images"}, {}),
    "sine": ("sine", {}, {"head_widths": [6]}),
    "sine, every layer": ("sine", {"frozen_layers": 0, "rate_per_count": True}, {}),
}


@pytest.mark.parametrize("kind", ["sgd", "adam"])
@pytest.mark.parametrize("case", CASES)
def test_every_stored_score_matches_the_plain_loop(case, kind):
    base, protocol, model = CASES[case]
    protocol = protocol | {"streams": 2, "reset": "none"}
    protocol |= {"outputs": 12} if base == "images" else {}
    online = {"kind": kind, "lr_candidates": RATES}
    config = make_config(base, online=online, evaluation=protocol, model=model)
    arrays, protocol = evaluate(config), config.evaluation
    metric, best = ("test_accuracy", np.argmax) if base == "images" else ("test_mse", np.argmin)
    split = "validation" if protocol.tune_on == "validation" else "test"

    def scores(phase, split, length, learned, lr):
        """[test or train, stream, task]"""
        streams = [plain_stream(config, (phase, s), split, length, learned, lr) for s in range(2)]
        return np.stack(streams, axis=1)

    for row, count in reversed(list(enumerate([2, 4]))):
        length = count if protocol.streams_per_count else 4
        if protocol.rate_per_count or count == 4:
            tuned = np.array([scores("tuning", split, length, count, lr) for lr in RATES]).mean(3)
            tuned = tuned[:, int(protocol.tune_on == "train_images")]
            assert_allclose(arrays["tuning_score"][row], tuned)
            chosen = best(tuned.mean(1))
        assert arrays["chosen"][row] == chosen
        test, train = scores("report", "test", length, count, RATES[chosen])
        assert_allclose(arrays[metric][row], test.mean(1))
        if base == "images":
            assert_allclose(arrays["train_accuracy"][row], train.mean(1))
        longest = scores("report", "test", 4, count, RATES[arrays["chosen"][-1]])[0]
        assert_allclose(arrays["forgetting"][row], [*longest.mean(0), *[np.nan] * (4 - count)])
        if count == 4:
            assert_allclose(arrays["final_task_score"], test)
    assert not arrays["diverged"].any()


def test_held_out_images_tune_as_a_shorter_protocol_that_never_reaches_the_test_images():
    def arrays(tune_on, train, test):
        protocol = {"tune_on": tune_on, "train_samples": train, "test_samples": test}
        online = {"kind": "sgd", "lr_candidates": RATES}
        return evaluate(make_config("images", online=online, evaluation=protocol))

    held_out = arrays("held_out_images", 5, 2)
    assert_allclose(held_out["tuning_score"], arrays("test_images", 4, 1)["tuning_score"])
    leaky = arrays("test_images", 5, 2)
    assert not np.allclose(held_out["tuning_score"], leaky["tuning_score"])
    same_rate = held_out["chosen"] == leaky["chosen"]
    assert same_rate.any()
    assert_allclose(held_out["test_accuracy"][same_rate], leaky["test_accuracy"][same_rate])


KINDS = ["sgd", "adam", "oracle", "approx_iid", "replay", "mer", "ewc", "prototypes"]
KINDS += ["lda", "ridge", "gemcl", "pglr"]


def small_config(kind, **protocol):
    online = {"kind": kind} | ({"lr_candidates": RATES} if KINDS.index(kind) < 7 else {})
    online |= {"ewc": {"strength_candidates": [1.0]}, "mer": {"replayed": 2}}.get(kind, {})
    return make_config("images", online=online, evaluation={"classes_per_task": 2, **protocol})


def assert_same(first, second, compare):
    assert first.keys() == second.keys()
    for name in first:
        compare(first[name], second[name], err_msg=name)


@pytest.mark.parametrize(
    ("kind", "frozen"), [*((kind, 2) for kind in KINDS), *((kind, 0) for kind in KINDS[:7])]
)
def test_batching_and_the_feature_cache_change_nothing(kind, frozen, monkeypatch):
    config = small_config(kind, frozen_layers=frozen, streams_per_count=False)
    batched = evaluate(config)
    monkeypatch.setattr(budget, "_MOST_CPU_COPIES", 1)
    # No room at all, and room for one stream's four classes but not for all.
    for classes in (0, 5):
        monkeypatch.setattr(finite, "_CACHE_BYTES", classes * 7 * (10 if frozen else 36) * 8)
        assert_same(batched, evaluate(config), assert_allclose)
    assert np.isfinite(batched["test_accuracy"]).all()


@pytest.mark.parametrize("norm", ["batch", "instance"])
@pytest.mark.parametrize("gated", [False, True])
def test_copies_of_normalised_layers_get_the_gradients_of_a_single_one(norm, gated):
    layers = [{"kind": "conv", "channels": 8, "kernel": size, "norm": norm} for size in (3, 1)]
    model = {"encoder": layers, "gate": layers if gated else []}
    config = make_config("images", model=model, evaluation={"frozen_layers": 0})
    problem = make_problem(config)
    representation = Representation(
        starting_network(config.model, config.pretrain, problem, config.seed), problem
    )
    layers, head = (
        representation.online_layers(config.evaluation, 12),
        representation.network.head.parameters(),
    )
    weights = [
        torch.stack([weight] * 2).contiguous()
        for weight in [*representation.learning_weights(config.evaluation), *head]
    ]
    inputs, targets = problem.training_inputs(6).unflatten(0, (2, 3)), torch.arange(6).view(2, 3)
    together = layers.gradients(weights, inputs, targets)
    alone = layers.gradients([weight[1:] for weight in weights], inputs[1:], targets[1:])
    torch.testing.assert_close([gradient[1:] for gradient in together], alone)


@pytest.mark.parametrize("kind", KINDS)
def test_an_evaluation_resumed_at_every_step_ends_exactly_the_same(kind):
    config = small_config(
        kind, frozen_layers=0 if kind in KINDS[:7] else 2, streams_per_count=False
    )
    work = make_evaluation(config)
    while not work.finished:
        work.step()
        state, work = through_a_file(work.state_dict()), make_evaluation(config)
        work.load_state_dict(state)
    assert_same(work.arrays(), evaluate(config), assert_array_equal)
    assert work.progress()[0] == work.progress()[1]


def test_shuffling_cures_forgetting():
    def accuracy(kind):
        online = {"kind": kind, "lr_candidates": [0.1]}
        protocol = {"learned": [8], "frozen_layers": 1}
        return evaluate(make_config("images", online=online, evaluation=protocol))["test_accuracy"]

    assert accuracy("oracle").mean() > accuracy("sgd").mean() + 0.3


@pytest.mark.parametrize(("base", "worst"), [("sine", math.inf), ("images", 0.0)])
def test_a_diverged_stream_is_counted_with_the_worst_score_and_loses_the_tuning(base, worst):
    torch.set_default_dtype(torch.float32)

    def arrays(rates):
        tables = {"online": {"lr_candidates": rates}, "model": {"head_widths": [6]}}
        return evaluate(make_config(base, evaluation={"frozen_layers": 0}, **tables))

    diverged = arrays([1e30])
    assert diverged["diverged"][-1].all()
    assert (diverged["test_mse" if base == "sine" else "test_accuracy"][-1] == worst).all()
    assert arrays([1e30, 0.01])["chosen"][-1] == 1


@pytest.mark.parametrize(
    ("protocol", "outputs", "kept"),
    [
        ({"reset": "none"}, 12, [True, True]),
        ({"reset": "none"}, 4, [True, False]),
        ({"reset": "last_layer", "output_init": "zeros"}, 12, [True, False]),
        ({"reset": "head", "output_init": "zeros"}, 12, [False, False]),
    ],
)
def test_what_is_redrawn_before_a_stream(protocol, outputs, kept):
    config = make_config("images", model={"head_widths": [6]}, evaluation=protocol)
    problem = make_problem(config)
    network = starting_network(config.model, config.pretrain, problem, config.seed)
    head = Representation(network, problem).starting_head(config.evaluation, outputs, seeded())
    assert [torch.equal(head[at], network.head[at].weight) for at in (0, 2)] == kept
    assert head[2].shape == (outputs, 6)
    assert head[0].all()
    assert head[2].any() == ("output_init" not in protocol)


def test_representation_statistics_by_hand():
    config = make_config("sine", model={"encoder": [{"kind": "linear", "width": 4}]})
    problem = make_problem(config)
    network = starting_network(config.model, config.pretrain, problem, config.seed)
    layer = network.encoder.layers[0].map
    layer.weight.data.zero_()[0, 1] = 3  # Active for the first of the ten ids.
    layer.bias.data = torch.tensor([0.0, 2.0, -1.0, 0.0])
    statistics = Representation(network, problem).statistics(20)
    assert statistics["active_fraction"] == pytest.approx(1.1 / 4)
    assert statistics["dead_fraction"] == 0.5
    assert_allclose(statistics["mean_activation"], [0.3, 2, 0, 0])
    assert_allclose(statistics["sample_activation"], [[3, 2, 0, 0], [0, 2, 0, 0], [0, 2, 0, 0]])


@pytest.mark.parametrize("room_for", [2, 0])
def test_an_evaluation_that_runs_out_of_memory_goes_on_with_fewer_copies(room_for, monkeypatch):
    config = make_config("images", online={"kind": "adam", "lr_candidates": RATES})
    expected, learn, tried = evaluate(config), type(config.online).learn, set()

    def hungry(learner, copies, *arguments):
        tried.add(copies.count)
        if copies.count > room_for:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return learn(learner, copies, *arguments)

    monkeypatch.setattr(type(config.online), "learn", hungry)
    if not room_for:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            evaluate(config)
        assert tried == {4, 2, 1}
        return
    found = evaluate(config)
    assert max(tried) == 4
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-12, err_msg=name)
