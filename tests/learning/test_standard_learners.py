"""The field's baselines, each against a plain loop that follows its paper."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from oml_runner.core.seeds import torch_generator
from oml_runner.engine import schedule
from oml_runner.engine.batching import StreamBatch
from oml_runner.nn.exemplars import Exemplars
from oml_runner.nn.graphs.audit import Audit
from support.plain_loops import Plain, agem, der, er_ace, ewc, icarl, la_maml, lwf, samples_of, si
from support.problems import finish, make_config, make_evaluation, through_a_file

pytestmark = pytest.mark.usefixtures("float64")

LINEAR, CONV = {"kind": "linear", "width": 12}, {"kind": "conv", "channels": 2}
ENCODERS = {"dense": [LINEAR], "conv": [CONV, LINEAR], "norm": [LINEAR | {"norm": "batch"}]}
MEMORY = {"capacity": 7, "replayed": 5}
LEARNERS = {
    "der": MEMORY | {"alpha_candidates": [0.3], "beta_candidates": [0.6]},
    "er_ace": MEMORY,
    "agem": MEMORY,
    "gdumb": MEMORY | {"passes": 3},
    "icarl": MEMORY,
    "si": {"strength_candidates": [0.4], "damping": 0.01},
    "lwf": {"strength_candidates": [1.5]},
    "la_maml": MEMORY | {"rate_lr_candidates": [2.0], "glances": 2, "clip_norm": 1.0},
    "ewc": {"strength_candidates": [2.0], "decay": 0.7},
}


def start(kind, scenario="class", encoder="dense", counts=(2, 4, 6), **keys):
    """Return a rollout of three tasks: two streams at two rates, where the layers allow that."""
    protocol = {
        "scenario": {"kind": f"{scenario}_incremental"},
        "learned": [2, 4, 6],
        "classes_per_task": 2,
        "train_samples": 5,
        "batch_size": 4,
        "epochs": 2,
        "reset": "network",
        "augment": False,
    }
    config = make_config(
        "images",
        pretrain={"kind": "scratch"},
        model={"encoder": ENCODERS[encoder], "init": "xavier"},
        online={"kind": kind, "lr_candidates": [0.05, 0.02]} | LEARNERS.get(kind, {}) | keys,
        evaluation=protocol,
    )
    numbers = [0] if encoder == "norm" else [0, 1]
    return make_evaluation(config).start(StreamBatch(False, 6, list(counts), numbers, numbers))


def plain_copies(rollout, monkeypatch, scenario, encoder):
    """Finish the rollout, and return each of its copies as it started."""
    steps, kind = [], type(rollout._learner)
    learn = kind.learn

    def noting(self, copies, state, inputs, targets, **slots):
        parts = (part.flatten(1, 2).unbind(1) for part in (inputs, targets, *slots.values()))
        steps.extend(zip(*parts, strict=True))
        return learn(self, copies, state, inputs, targets, **slots)

    monkeypatch.setattr(kind, "learn", noting)
    finish(rollout)
    return [Plain(rollout, n, steps, scenario, encoder) for n in range(rollout._copies.count)]


def assert_same(rollout, number, plain, predict=None):
    for ours, theirs in zip(rollout._state.weights, plain.weights, strict=True):
        assert_close(ours[number], theirs.detach(), rtol=1e-7, atol=1e-8)
    x, copies = samples_of(plain.tasks[0])[0], rollout._copies
    found = rollout._learner.predict(copies, rollout._state, x.expand(copies.count, *x.shape))
    assert_close(found[number], (predict or plain.net.eval())(x).detach())


LOOPS = der, er_ace, agem, ewc, si, lwf, la_maml, icarl
ADAM = {"optimizer": "adam", "lr_candidates": [0.003, 0.001]}
CASES = [
    *((loop, scenario, "dense", {}) for loop in LOOPS for scenario in ("class", "task", "domain")),
    *((loop, "class", "conv", {}) for loop in LOOPS),
    *((loop, "class", "norm", {}) for loop in (ewc, si, lwf, icarl)),
    *((loop, "class", "dense", ADAM) for loop in (der, agem, si, icarl)),
    (ewc, "class", "dense", {"fisher": "weighted"}),
    (ewc, "task", "conv", {"fisher": "predicted"}),
    *((lwf, scenario, "dense", {"as_replay": True}) for scenario in ("class", "task")),
]


@pytest.mark.parametrize(("loop", "scenario", "encoder", "keys"), CASES)
def test_a_learner_follows_its_paper(loop, scenario, encoder, keys, monkeypatch):
    rollout = start(loop.__name__, scenario, encoder, **keys)
    for number, plain in enumerate(plain_copies(rollout, monkeypatch, scenario, encoder)):
        assert_same(rollout, number, plain, loop(plain))


@pytest.mark.parametrize(
    ("scenario", "encoder", "optimizer"),
    [("class", "dense", "adam"), ("task", "conv", "sgd"), ("class", "norm", "sgd")],
)
def test_gdumb_learns_a_balanced_memory_from_the_start(scenario, encoder, optimizer, monkeypatch):
    rollout = start("gdumb", scenario, encoder, optimizer=optimizer, capacity=13)
    for number, plain in enumerate(plain_copies(rollout, monkeypatch, scenario, encoder)):
        stream = [pair for task in plain.tasks for pair in zip(*samples_of(task), strict=True)]
        greedy = Counter()
        for label in (int(y) for _, y in stream):
            if greedy.total() < 13:
                greedy[label] += 1
            elif greedy[label] < 13 // len({*greedy, label}):
                greedy[greedy.most_common(1)[0][0]] -= 1
                greedy[label] += 1
        x, y, _ = (part[number] for part in Exemplars(*rollout._state.kept["memory"]))
        assert sorted(y.bincount().tolist()) == sorted(greedy.values())
        assert y.tolist() == [next(b for a, b in stream if a.equal(row)) for row in x.unbind()]
        assert len(x.unique(dim=0)) == 13

        generator = torch_generator(*plain.name, "learner", "passes")
        for _ in range(3):
            for rows in torch.randperm(13, generator=generator).split(5):
                plain.descend(plain.loss(x[rows], y[rows]))
        assert_same(rollout, number, plain)


def test_joint_training_takes_each_epoch_over_all_tasks_at_once(monkeypatch):
    rollout = start("joint", counts=[6])
    for number, plain in enumerate(plain_copies(rollout, monkeypatch, "class", "dense")):
        batches = list(itertools.chain(*plain.tasks))
        for epoch in (batches[:9], batches[9:]):
            assert len(torch.cat([batch.x for batch in epoch]).unique(dim=0)) == 30
            assert len(samples_of(epoch)[1].unique()) > 2
        for batch in batches:
            plain.descend(plain.loss(batch.x, batch.y))
        assert_same(rollout, number, plain)


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_learner_with_batch_normalisation_resumes_after_any_event(kind, monkeypatch):
    whole = finish(start(kind, encoder="norm"))
    monkeypatch.setattr(schedule, "_LESSON_STEPS", 1)
    rollout = start(kind, encoder="norm")
    while rollout.step() or not rollout.finished:
        saved, rollout = through_a_file(rollout.state_dict()), start(kind, encoder="norm")
        rollout.load_state_dict(saved)
    assert_close(rollout._state.tensors(), whole._state.tensors(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_step_reads_nothing_back_from_the_device(kind):
    rollout, audit = start(kind, encoder="conv"), Audit(torch.device("cpu"))
    rollout.step()  # The first step uploads the candidates' settings.
    learn = rollout._learn

    def audited(state, **lesson):
        with audit:
            return learn(state, **lesson)

    rollout._learn = audited
    finish(rollout)
    assert audit.operations
    assert audit.obstacle is None


@pytest.mark.parametrize("kind", ["gdumb", "icarl"])
def test_an_empty_memory_can_be_scored_as_an_estimate_does(kind):
    (rollout := start(kind)).score(2)
    assert not rollout.scores["diverged"][2].any()


@pytest.mark.parametrize("kind", ["der", "agem", "si", "la_maml", "ewc", "joint"])
def test_a_learner_that_needs_no_classes_learns_regression(kind):
    online = {"kind": kind, "lr_candidates": [0.003]} | LEARNERS.get(kind, {})
    online |= {"rate_lr_candidates": [0.001]} if kind == "la_maml" else {}
    arrays = finish(make_evaluation(make_config("sine", online=online))).arrays()
    assert np.isfinite(arrays["test_mse"]).all()


@pytest.mark.parametrize(
    "online",
    [
        *({"kind": kind} for kind in ("er_ace", "gdumb", "icarl", "lwf")),
        {"kind": "ewc", "fisher": "predicted"},
    ],
)
def test_what_needs_classes_is_refused_in_regression(online):
    with pytest.raises(AssertionError, match="regression"):
        make_config("sine", online=online)
