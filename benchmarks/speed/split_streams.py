"""Streams in the shape of Split-MNIST, from scratch, beside plain torch.optim loops."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from oml_runner.core.seeds import torch_generator
from oml_runner.datasets.images import ImageProblem
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.engine.schedule import Lesson, Schedule
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.streams import draw_stream
from oml_runner.io.arrays import ArraySet
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec import shipped
from speed import workloads
from speed.measuring import peak_bytes, race, require_agreement
from speed.streams import finish

ZEROS = 0.81
ER = {"kind": "replay", "lr_candidates": [0.01], "capacity": 200, "replayed": 10}
DER = ER | {"kind": "der", "lr_candidates": [0.03], "replayed": 128}
DER |= {"alpha_candidates": [0.2], "beta_candidates": [1.0]}


class Split:
    """Five pairs of classes of noise, once each in batches of 10, for an MLP of 2 × 100."""

    def __init__(self, online, device, samples=12_000):
        self.config = config = RunConfig.model_validate(
            {
                "dataset": {"kind": "mnist"},
                "model": {"encoder": workloads.linear(100, 100), "init": "xavier"},
                "pretrain": {"kind": "scratch"},
                "online": online,
                "evaluation": {"reset": "network", "learned": [10], "tuning_streams": 0},
            }
        )
        rng, sizes = np.random.default_rng(0), np.full(10, samples // 10 + 1)
        pixels = rng.integers(1, 256, (sizes.sum(), 1, 28, 28), dtype=np.uint8)
        pixels *= rng.random(pixels.shape, np.float32) > ZEROS
        splits = {"train": np.arange(0), "validation": np.arange(0), "test": np.arange(10)}
        problem = ImageProblem(config.dataset, ArraySet(pixels, sizes, splits, sizes - 1), device)
        redraw = functools.partial(starting_network, config.model, config.pretrain, problem)
        self.representation = Representation(redraw(0), problem, redraw)

    def rollout(self, streams):
        batch = StreamBatch(False, 10, [10], list(range(streams)), [0])
        online, protocol = self.config.online, self.config.evaluation
        return Rollout(self.representation, online, protocol, 0, batch, online.candidates())

    def ours(self, streams):
        """It includes drawing the streams and their weights, and scoring."""
        return finish(self.rollout(streams))

    @functools.cached_property
    def first_stream(self):
        """Its network, inputs and labels, and the rows and slots of each of its steps."""
        name, protocol, own = (0, "report", 10, 0), self.config.evaluation, self.representation
        stream = draw_stream(own.problem, protocol, name, 10, tuning=False)
        schedule = Schedule(self.config.online, protocol, [stream], [10], 784)
        lessons = [schedule.places(a) for _, a in schedule.events if isinstance(a, Lesson)]
        steps = [
            torch.cat([torch.tensor(part).flatten(0, 2) for part in parts]).to(own.problem.device)
            for parts in zip(*lessons, strict=True)
            if parts[0] is not None
        ]
        own = own.of_stream(protocol, name)
        head = own.starting_head(protocol, 10, torch_generator(*name, "head"))
        start = [*own.learning_weights(protocol), *head]
        keys, labels = (part.to(own.problem.device) for part in stream.train[:2])
        return start, own.problem.raw_inputs(keys), labels, steps

    def network(self):
        layers = [nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU()]
        network = nn.Sequential(nn.Flatten(), *layers, nn.Linear(100, 10))
        for weight, start in zip(network.parameters(), self.first_stream[0], strict=True):
            weight.data = start.clone()
        return network

    def plain(self):
        """Learn one stream. Its inputs lie ready, and its reservoir's draws are made ahead."""
        _, inputs, labels, steps = self.first_stream
        network, online = self.network(), self.config.online
        optimizer = torch.optim.SGD(network.parameters(), online.lr_candidates[0])
        stored = inputs.new_zeros(201, 10)
        for rows, *slots in zip(*steps, strict=True):
            if online.kind == "replay":
                loss = F.cross_entropy(network(inputs[rows]), labels[rows])
            else:
                (new, dark, labelled), (taken, read, _) = (
                    t.split([10, 128, 128]) for t in (rows, *slots)
                )
                logits = network(inputs[new])
                loss = F.cross_entropy(logits, labels[new])
                if held := int((read >= 0).sum()):
                    dark, labelled = dark[:held], labelled[:held]
                    loss = loss + 0.2 * F.mse_loss(network(inputs[dark]), stored[read[:held]])
                    loss = loss + F.cross_entropy(network(inputs[labelled]), labels[labelled])
                stored[taken] = logits.detach()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return list(network.parameters())

    def plain_module(self, learner):
        """Take a user's module through the first stream, by a loop and nothing else."""
        _, inputs, labels, (steps,) = self.first_stream
        module = learner(self.network())
        for rows in steps:
            module.learn(inputs[rows], labels[rows])

    def check(self):
        rollout = self.ours(2)
        ours = [weight[0] for weight in rollout.state_dict()["learner"][:6]]
        start = self.first_stream[0]
        changes = ([w - s for w, s in zip(end, start, strict=True)] for end in (ours, self.plain()))
        require_agreement(self.config.online.kind, *changes, tolerance=0.01)


def streams(device):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, online in (("er", ER), ("der", DER)):
        # On noise, rounding soon flips ReLUs and the paths part, so a short stream is compared.
        Split(online, device, samples=400).check()
        split = Split(online, device)
        ten, one, plain = race(
            [lambda s=split: s.ours(10), lambda s=split: s.ours(1), split.plain], 3
        )
        yield f"{name}_streams_vs_plain", 10 * plain / ten
        yield f"one_{name}_stream_vs_plain", plain / one

    split = Split({"kind": f"{shipped.folder('examples') / 'der.py'}:DarkReplay"}, device)
    learner = split.config.online.definition.value
    ours, plain = race([lambda: split.ours(1), lambda: split.plain_module(learner)], 5)
    yield "own_learner_vs_plain", plain / ours

    short, long = (functools.partial(Split(ER, device, n).ours, 1) for n in (12_000, 120_000))
    short_seconds, long_seconds = race([short, long], 3)
    yield "time_at_10x_samples", long_seconds / short_seconds
    yield "bytes_per_further_sample", (peak_bytes(long) - peak_bytes(short)) / 108_000
    torch.set_num_threads(threads)
