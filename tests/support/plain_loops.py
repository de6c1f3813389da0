"""The field's baselines as plain loops on one stream, each of which follows its paper.

A loop keeps its own memory. Only the random choices of slots come from the engine.
"""

import copy
import itertools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

from oml_runner.nn.reservoir import NO_SLOT

BATCHES = [4, 4, 2] * 2
"""The sizes of a task's batches, over its two epochs."""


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
