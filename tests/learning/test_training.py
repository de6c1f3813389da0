"""The outer loop: its optimiser, validation, divergence and resumption."""

import copy
import functools

import pytest
import torch
from torch.testing import assert_close

from oml_runner.core.errors import DivergedError
from oml_runner.core.seeds import torch_generator
from oml_runner.engine.training import learning_rate
from oml_runner.engine.validation import validation
from support.problems import GATE, finish, make_config, make_step, make_training, through_a_file

VALIDATION = {"every": 2, "learned": 3, "streams": 2, "train_samples": 4, "test_samples": 3}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_decay": 0.1},
        {"weight_decay": 1.0, "decayed": "matrices"},
        {"clip_norm": 0.1},
        {"clip_value": 0.01},
        {"rebuild_optimizer": True},
    ],
    ids=str,
)
def test_the_outer_loop_is_torch_adamw(settings):
    method = {"kind": "pretraining", "steps": 4, "lr": 0.01, "batch_size": 8, **settings}
    encoder = [{"kind": "conv", "channels": 3}, {"kind": "conv", "channels": 4}]
    training = make_training(make_config("images", pretrain=method, model={"encoder": encoder}))
    problem, network, losses = training.problem, copy.deepcopy(training.network), []
    for step in range(4):
        if step == 0 or settings.get("rebuild_optimizer"):
            groups = [{"params": weight} for weight in network.parameters()]
            for group, (name, _) in zip(groups, network.named_parameters(), strict=True):
                spared = "decayed" in settings and name.endswith("bias")
                group["weight_decay"] = 0 if spared else settings.get("weight_decay", 0)
            optimizer = torch.optim.AdamW(groups, 0.01)
        optimizer.zero_grad()
        batch = problem.batch(8, torch_generator(0, "training", step))
        loss = training.method.loss(make_step(network, problem, batch))
        loss.backward()
        torch.nn.utils.clip_grad_value_(network.parameters(), settings.get("clip_value", 1e9))
        torch.nn.utils.clip_grad_norm_(network.parameters(), settings.get("clip_norm", 1e9))
        optimizer.step()
        losses.append(loss.item())
    assert_close(finish(training).network.state_dict(), network.state_dict())
    assert training.history["loss"] == pytest.approx(losses)
    assert training.samples_seen == 32


def test_zapping_redraws_some_rows_now_and_then_and_keeps_the_biases():
    method = {"kind": "pretraining", "lr": 1e-30, "zap_every": 3, "zap_fraction": 0.25}
    training = make_training(make_config("images", pretrain=method))
    layer, zapped = training.network.output_layer, []
    layer.bias.data += 1
    for _ in range(7):
        before = layer.weight.detach().clone()
        training.step()
        zapped.append((layer.weight != before).any(1).nonzero().flatten().tolist())
    assert list(map(len, zapped)) == [0, 0, 0, 3, 0, 0, 3]
    assert zapped[3] != zapped[6]
    assert (layer.bias == 1).all()


@pytest.mark.usefixtures("float64")
def test_asb_is_sgd_on_a_zapped_class_and_then_adam_on_a_batch():
    method = {"kind": "asb", "steps": 3, "lr": 1e-3, "shots": 5, "queries": 5, "remember": 4}
    training = make_training(make_config("images", pretrain=method))
    network = copy.deepcopy(training.network)
    sgd, adam = torch.optim.SGD(network.parameters(), 0.1), torch.optim.Adam(network.parameters())
    for step in range(3):
        generator = torch_generator(0, "training", step)
        images, labels, _ = training.problem.episode(training.method, generator)
        assert len(labels[:5].unique()) == 1
        network.head[0].weight.data[labels[0]] = 0.2**0.5 * torch.randn(10, generator=generator)
        for optimizer, rows in [*((sgd, [row]) for row in range(5)), (adam, slice(None))]:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
            optimizer.step()
    assert_close(finish(training).network.state_dict(), network.state_dict())


def test_warmup_and_cosine_decay():
    method = {"steps": 100, "lr": 2.0, "schedule": "cosine", "warmup_steps": 4}
    rates = [learning_rate(make_config("sine", pretrain=method).pretrain, s) for s in (0, 50, 75)]
    assert rates == pytest.approx([0.5, 1.0, 1 - 0.5**0.5])


@pytest.mark.parametrize("base", ["images", "sine"])
@pytest.mark.parametrize("kind", ["pretraining", "srnn", "oml", "maml_rep", "anml"])
def test_a_resumed_training_ends_exactly_as_an_undisturbed_one(base, kind):
    method = {"kind": kind, "steps": 6, "lr": 0.01, "validation": VALIDATION | {"keep_best": True}}
    tables = {"model": {"gate": GATE[base]} if kind == "anml" else {}}
    if kind in ("oml", "maml_rep", "anml"):
        method |= {"shots": 3, "queries": 2, "reset": "output_layer"}
    if base == "images":
        tables["dataset"] = {"jitter": {"shift": 0.1}, "symmetries": 4}
    if base == "images" and kind != "anml":
        tables["model"] = {"encoder": [{"kind": "conv", "channels": 3, "norm": "batch"}]}
    config = make_config(base, pretrain=method, **tables)
    first, second = make_training(config), make_training(config)
    for _ in range(3):
        first.step()
    second.load_state_dict(through_a_file(first.state_dict()))
    undisturbed = finish(make_training(config))
    resumed = finish(second)
    assert_close(resumed.network.state_dict(), undisturbed.network.state_dict(), rtol=0, atol=0)
    assert resumed.history == undisturbed.history


def test_validation_keeps_the_best_weights_without_disturbing_training():
    def trained(**validation):
        method = {"steps": 10, "lr": 0.5, "inner_lr": 0.001, "validation": validation}
        return finish(make_training(make_config("sine", pretrain=method)))

    plain, watched = trained(), trained(**VALIDATION)
    assert_close(watched.network.state_dict(), plain.network.state_dict(), rtol=0, atol=0)
    best = trained(**VALIDATION, keep_best=True)
    scores = best.history["validation_score"]
    assert best.history["validation_step"] == [2, 4, 6, 8, 10]
    assert min(scores) < scores[-1]
    with validation(best.network, best.problem, best.method.validation, 0) as evaluation:
        assert evaluation.tune() == min(scores)


def test_divergence_is_an_error():
    with pytest.raises(DivergedError, match="diverged"):
        finish(make_training(make_config("sine", pretrain={"steps": 3, "inner_lr": 1e6})))


def test_meta_training_lowers_the_query_loss():
    method = {"steps": 150, "lr": 0.01, "shots": 2, "queries": 2, "inner_lr": 0.1, "reset": "zero"}
    losses = finish(make_training(make_config("images", pretrain=method))).history["loss"]
    assert sum(losses[-20:]) < 0.5 * sum(losses[:20])


def test_arms_with_different_heads_start_from_one_encoder_and_seeds_differ():
    def encoder(**tables):
        return make_training(make_config("images", **tables)).network.encoder.layers[1].map.weight

    assert torch.equal(encoder(), encoder(model={"head_widths": [7]}))
    assert not torch.equal(encoder(), encoder(seed=1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_encoder_compiles_to_one_graph_that_trains_the_same(monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    # Generating C++ would take a minute, and is torch's own business.
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    configs = [
        make_config("images", pretrain={"steps": 3, "shots": 3, "compile": c})
        for c in (True, False)
    ]
    assert_close(*(finish(make_training(config)).network.state_dict() for config in configs))
    assert len(graphs) == 1


def test_bf16_changes_the_loss_by_rounding_only():
    def first_loss(precision):
        method = {"steps": 1, "shots": 3, "precision": precision}
        return finish(make_training(make_config("images", pretrain=method))).history["loss"][0]

    assert first_loss("bf16") != first_loss("fp32")
    assert first_loss("bf16") == pytest.approx(first_loss("fp32"), rel=0.02)
    assert first_loss("tf32") == first_loss("fp32")
