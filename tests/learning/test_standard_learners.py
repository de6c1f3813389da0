"""The field's baselines, each against a plain loop on one stream that follows its paper.

A loop keeps its own memory. Only the random choices of slots come from the engine.
"""

import copy
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from oml_runner.core.seeds import torch_generator
from oml_runner.engine import schedule
from oml_runner.engine.batching import StreamBatch
from oml_runner.nn.exemplars import Exemplars
from oml_runner.nn.graphs.audit import Audit
from oml_runner.nn.reservoir import NO_SLOT, Reservoir
from oml_runner.nn.task_memory import TaskMemory
from support.problems import finish, make_config, make_evaluation, through_a_file

pytestmark = pytest.mark.usefixtures("float64")

LINEAR, CONV = {"kind": "linear", "width": 12}, {"kind": "conv", "channels": 2}
ENCODERS = {"dense": [LINEAR], "conv": [CONV, LINEAR], "norm": [LINEAR | {"norm": "batch"}]}
BATCHES = [4, 4, 2] * 2
"""The sizes of a task's batches, over its two epochs."""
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


class Batch(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    goes_to: list
    """The slot of each of the batch's own samples."""
    drawn: np.ndarray
    """The slots of the replayed samples."""
    replayed: torch.Tensor


class Plain:
    """One copy as an ordinary network and optimiser, with the batches that it was shown."""

    def __init__(self, rollout, number, steps, scenario, encoder):
        self.keys, copies = rollout._learner, rollout._copies
        self.name = copies.streams[number % len(copies.streams)]
        self.settings = copies.candidates[number // len(copies.streams)]
        self.within_task, self.outputs = scenario == "task", copies.outputs
        first = [nn.Conv2d(1, 2, 3), nn.ReLU()] if encoder == "conv" else []
        norm = [nn.BatchNorm1d(12)] if encoder == "norm" else []
        linear = nn.Linear(32 if first else 36, 12, bias=not norm)
        layers = *first, nn.Flatten(), linear, *norm, nn.ReLU(), nn.Linear(12, self.outputs)
        self.net = nn.Sequential(*layers)
        self.weights = list(self.net.parameters())
        if norm:
            self.weights[:3] = [*norm[0].parameters(), linear.weight]
        for weight, first_value in zip(self.weights, copies.starting_weights(), strict=True):
            weight.data = first_value[number].clone()
        rule = torch.optim.Adam if self.keys.update_rule == "adam" else torch.optim.SGD
        self.optimizer = rule(self.weights, self.settings["lr"])
        batches = []
        for (x, y, *slots), size in zip(steps, 3 * BATCHES, strict=True):
            slots = slots[0][number].numpy() if slots else np.zeros(0, int)
            own = x[number, :size], y[number, :size]
            batches.append(Batch(*own, slots[:size].tolist(), slots[size:], x[number, size:]))
        self.tasks = [batches[n : n + 6] for n in (0, 6, 12)]
        self.memory = {}

    def own_task(self, y):
        return (torch.arange(self.outputs) // 2 == y[:, None] // 2) | (not self.within_task)

    def entropy(self, logits, y):
        return F.cross_entropy(logits.masked_fill(~self.own_task(y), -torch.inf), y)

    def loss(self, x, y):
        return self.entropy(self.net(x), y)

    def gradient(self, loss):
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, self.weights)])

    def vector(self):
        return torch.cat([weight.flatten() for weight in self.weights])

    def descend(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def remember(self, batch, *more):
        self.memory |= zip(batch.goes_to, zip(batch.x, batch.y, *more, strict=True), strict=True)

    def recalled(self, slots):
        rows = [self.memory[slot] for slot in slots if slot != NO_SLOT]
        return [torch.stack(column) for column in zip(*rows, strict=True)]


def samples_of(task):
    return torch.cat([batch.x for batch in task[:3]]), torch.cat([batch.y for batch in task[:3]])


def der(plain):
    for batch in itertools.chain(*plain.tasks):
        logits = plain.net(batch.x)
        loss = plain.entropy(logits, batch.y)
        if plain.memory:
            (x, y, stored), (other_x, other_y, _) = map(plain.recalled, batch.drawn.reshape(2, -1))
            own = plain.own_task(y)
            loss = loss + plain.settings["alpha"] * F.mse_loss(plain.net(x)[own], stored[own])
            loss = loss + plain.settings["beta"] * plain.loss(other_x, other_y)
        plain.descend(loss)
        plain.remember(batch, logits.detach())


def er_ace(plain):
    def among(classes, x, y):
        others = torch.tensor([label not in classes for label in range(plain.outputs)])
        return plain.entropy(plain.net(x).masked_fill(others, -torch.inf), y)

    seen = set()
    for batch in itertools.chain(*plain.tasks):
        seen |= set(batch.y.tolist())
        loss = among(batch.y.tolist(), batch.x, batch.y)
        if plain.memory:
            loss = loss + among(seen, *plain.recalled(batch.drawn))
        plain.descend(loss)
        plain.remember(batch)


def agem(plain):
    finished, projections = [], 0
    for task in plain.tasks:
        for batch in task:
            g = plain.gradient(plain.loss(batch.x, batch.y))
            assert (batch.drawn != NO_SLOT).all() == bool(finished)
            if finished:
                y = [next(y for x, y in finished if x.equal(row)) for row in batch.replayed]
                past = plain.gradient(plain.loss(batch.replayed, torch.stack(y)))
                if g @ past < 0:
                    g, projections = g - (g @ past) / (past @ past) * past, projections + 1
            plain.descend(g @ plain.vector())
        finished += zip(*samples_of(task), strict=True)
    assert projections


def ewc(plain):
    keys, fisher, anchor = plain.keys, 0, 0
    for task in plain.tasks:
        for batch in task:
            penalty = (keys.decay * fisher * (plain.vector() - anchor) ** 2).sum() / 2
            plain.descend(plain.loss(batch.x, batch.y) + plain.settings["strength"] * penalty)
        plain.net.eval()
        squares = []
        for x, y in zip(*(part.split(1) for part in samples_of(task)), strict=True):
            if keys.fisher == "predicted":
                y = plain.net(x).masked_fill(~plain.own_task(y), -torch.inf).argmax(1)
            loss = plain.loss(x, y)
            weight = (-loss).exp().item() if keys.fisher == "weighted" else 1
            squares.append(weight * plain.gradient(loss) ** 2)
        fisher, anchor = keys.decay * fisher + torch.stack(squares).mean(0), plain.vector().detach()
        plain.net.train()


def si(plain):
    importance, anchor = 0, plain.vector().detach()
    for task in plain.tasks:
        credit = 0
        for batch in task:
            before, g = plain.vector().detach(), plain.gradient(plain.loss(batch.x, batch.y))
            penalty = (importance * (plain.vector() - anchor) ** 2).sum()
            plain.descend(g @ plain.vector() + plain.settings["strength"] * penalty)
            credit -= g * (plain.vector().detach() - before)
        end = plain.vector().detach()
        importance, anchor = importance + credit / ((end - anchor) ** 2 + plain.keys.damping), end


def lwf(plain):
    for number, task in enumerate(plain.tasks):
        teacher, old = copy.deepcopy(plain.net).eval(), min(2 * number, plain.outputs)
        heads = [slice(n, n + 2) for n in range(0, old, 2)] if plain.within_task else [slice(old)]
        for batch in task:
            logits = plain.net(batch.x)
            loss = plain.entropy(logits, batch.y)
            for head in heads if number else []:
                wanted = (teacher(batch.x)[:, head].detach() / 2).softmax(1)
                term = F.cross_entropy(logits[:, head] / 2, wanted)
                if plain.keys.as_replay and not plain.within_task:
                    padded = F.pad(wanted, (0, plain.outputs - old))
                    term = number * F.cross_entropy(logits / 2, padded)
                loss = loss + plain.settings["strength"] * term
            plain.descend(loss)


def la_maml(plain):
    names, keys = [name for name, _ in plain.net.named_parameters()], plain.keys
    rates = [torch.full_like(w, plain.settings["lr"], requires_grad=True) for w in plain.weights]
    of_rates = torch.optim.SGD(rates, plain.settings["rate_lr"])

    def loss_at(weights, x, y):
        return plain.entropy(
            functional_call(plain.net, dict(zip(names, weights, strict=True)), x), y
        )

    for batch in itertools.chain(*plain.tasks):
        for slots in batch.drawn.reshape(keys.glances, -1):
            meta = list(map(torch.cat, zip(batch[:2], plain.recalled(slots), strict=False)))
            fast, losses = plain.weights, []
            for x, y in zip(batch.x.split(1), batch.y.split(1), strict=True):
                found = torch.autograd.grad(loss_at(fast, x, y), fast)
                fast = [w - rate * g for w, rate, g in zip(fast, rates, found, strict=True)]
                losses.append(loss_at(fast, *(meta or batch[:2])))
            plain.net.zero_grad(), of_rates.zero_grad()
            torch.stack(losses).mean().backward()
            for group in (plain.weights, rates):
                norm = parameters_to_vector(p.grad for p in group).norm()
                for part in group:
                    part.grad /= max(1, norm / keys.clip_norm)
            of_rates.step()
            for weight, rate in zip(plain.weights, rates, strict=True):
                weight.data -= rate.detach().clamp(min=0) * weight.grad
        plain.remember(batch)


def icarl(plain):
    """Return its prediction, as a function of inputs."""

    def features(x):
        return F.normalize(plain.net.eval()[:-1](x)).detach()

    exemplars, old, turn = [], set(), itertools.count()
    for task in plain.tasks:
        teacher, current = copy.deepcopy(plain.net).eval(), set()
        plain.net.train()
        for batch in task:
            current |= set(batch.y.tolist())
            rows = own = list(zip(batch.x, batch.y, strict=True))
            turns = list(itertools.islice(turn, plain.keys.replayed))
            if exemplars:
                rows = own + [exemplars[n % len(exemplars)][1:] for n in turns]
            x, y = map(torch.stack, zip(*rows, strict=True))
            stand_ins = [] if exemplars else [batch.x[torch.arange(len(turns)) % len(own)]]
            logits, loss = plain.net(torch.cat([x, *stand_ins]))[: len(x)], 0
            for label in old | current:
                wanted = (
                    (y == label).double() if label in current else teacher(x)[:, label].sigmoid()
                )
                terms = F.binary_cross_entropy_with_logits(
                    logits[:, label], wanted.detach(), reduction="none"
                )
                loss = loss + terms[plain.own_task(y)[:, label]].sum() / len(x)
            plain.descend(loss)
        old |= current
        x, y = samples_of(task)
        for label in y.unique():
            members, chosen = x[y == label], []
            phi = features(members)
            for rank in range(len(members)):
                left = [n for n in range(len(members)) if n not in chosen]
                gaps = [(phi.mean(0) - phi[[*chosen, n]].mean(0)).norm() for n in left]
                assert sum(gap < min(gaps) + 1e-9 for gap in gaps) == 1, "a tie has no one answer"
                chosen.append(left[np.argmin(gaps)])
                exemplars.append((rank, members[chosen[-1]], label))
        exemplars = sorted(exemplars, key=lambda entry: entry[0])[: plain.keys.capacity]
    x, y = map(torch.stack, list(zip(*exemplars, strict=True))[1:])
    means = F.normalize(torch.stack([features(x[y == label]).mean(0) for label in sorted(old)]))
    return lambda inputs: features(inputs) @ means.T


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


@pytest.mark.parametrize(("capacity", "count"), [(1, 3), (6, 4), (50, 8)])
def test_a_reservoirs_slots_say_what_it_holds(capacity, count):
    steps = 100 + np.arange(120).reshape(-1, 3)
    places, slots = Reservoir(np.random.default_rng(0)).replay(steps, capacity, count, draws=2)
    held = {}
    for step, of_step, in_slots in zip(steps, places, slots, strict=True):
        assert list(of_step[:3]) == list(step)
        for drawn, picked in zip(*(p[3:].reshape(2, -1) for p in (of_step, in_slots)), strict=True):
            found = picked != NO_SLOT
            assert len(set(picked[found])) == found.sum() == min(count, len(held))
            assert list(drawn[found]) == [held[slot] for slot in picked[found]]
        new = [pair for pair in zip(in_slots[:3], step, strict=True) if pair[0] != NO_SLOT]
        assert len(dict(new)) == len(new)
        held |= new
    assert sorted(held) == list(range(capacity))

    reservoir = Reservoir(np.random.default_rng(0))
    parts = [reservoir.replay(part, capacity, count, 2) for part in np.split(steps, [1, 8, 9])]
    assert np.array_equal(np.concatenate(parts, 1), [places, slots])


def test_a_reservoir_replays_every_earlier_sample_equally_often():
    steps, rngs = np.arange(22).reshape(-1, 2), np.random.default_rng(0).spawn(1000)
    last = [Reservoir(rng).replay(steps, 5, 4).places[-1, 2:] for rng in rngs]
    counts = np.bincount(np.concatenate(last))
    assert len(counts) == 20
    assert np.abs(counts - 200).max() < 4 * np.sqrt(200)


@pytest.mark.parametrize(("per_task", "shares"), [(6, [[6], [3, 3]]), (2, [[2], [2, 2]])])
def test_finished_tasks_share_a_task_memory_equally(per_task, shares):
    memory = TaskMemory(np.random.default_rng(0), [0, 10, 20, 30], per_task)
    places, slots = memory.replay(np.arange(30).reshape(-1, 2), 6, 6)
    found = [set(row[kept]) for row, kept in zip(places, slots != NO_SLOT, strict=True)]
    assert found == [set()] * 5 + [found[5]] * 5 + [found[10]] * 5
    assert [np.bincount([p // 10 for p in found[n]]).tolist() for n in (5, 10)] == shares
    assert {place for place in found[10] if place < 10} <= found[5]
