"""Online evaluation beside plain torch.optim loops."""

import copy
import functools

import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.engine.schedule import Lesson, Schedule
from oml_runner.engine.streams import draw_stream
from speed import workloads
from speed.measuring import operations, peak_bytes, race, require_agreement

RATES = [0.03, 0.01, 0.003, 0.001, 3e-4, 1e-4, 3e-5, 1e-5]


def finish(work):
    while not work.finished:
        work.step()
    return work


class Contest:
    """One stream of `classes`, from the network's own head, for the product and a plain loop."""

    def __init__(self, workload, device, online, classes, outputs=None, **protocol):
        outputs = outputs or classes
        # A tuning stream that is scored on one image a class spends nearly all its time learning.
        protocol = {"tune_on": "test_images", "test_samples": 1} | protocol
        protocol |= {"learned": [classes], "outputs": outputs, "reset": "none"}
        model = {"outputs": outputs}
        tables = {"online": online, "evaluation": protocol, "model": model}
        # Unlike a head that starts at zero, this one has the stream's outputs.
        self.config = workloads.configure(workload, pretrain={"reset": "none"}, **tables)
        training = workloads.start_training(self.config, device)
        self.representation = Representation(training.network, training.problem)
        self.classes, self.problem = classes, training.problem
        name = (0, "tuning", classes, 0)
        protocol = self.config.evaluation
        stream = draw_stream(self.problem, protocol, name, classes, tuning=True)
        schedule = Schedule(self.config.online, protocol, [stream], [classes], 1)
        lessons = (action for _, action in schedule.events if isinstance(action, Lesson))
        rows = torch.cat(
            [torch.tensor(schedule.places(one).places).flatten(0, 2) for one in lessons]
        )
        self.keys, self.labels = (part[rows].to(device) for part in stream.train[:2])

    def rollout(self, candidates=(0,), *, tuning=True):
        batch = StreamBatch(tuning, self.classes, [self.classes], [0], list(candidates))
        online, protocol = self.config.online, self.config.evaluation
        candidates = [online.candidates()[index] for index in batch.candidates]
        return Rollout(self.representation, online, protocol, 0, batch, candidates)

    def cached(self):
        """The head, and the features of each step."""
        self.rollout()
        features = self.representation.features(self.config.evaluation)(self.keys)
        return self.representation.network.head, features

    def whole(self, steps=None):
        """The network, and the images of each step."""
        images = self.problem.inputs(*self.keys[:steps].flatten(0, 1).T)
        return self.representation.network, images[:, None]

    def plain(self, module, inputs, candidate=0, learning=lambda module: module):
        module, online = copy.deepcopy(module).requires_grad_(), self.config.online
        settings = online.candidates()[candidate]
        rule = torch.optim.Adam if online.kind == "adam" else torch.optim.SGD
        weights = list(learning(module).parameters())
        optimizer = rule(weights, settings["lr"])

        def step(x, y):
            module.zero_grad()
            F.cross_entropy(module(x), y).backward()
            optimizer.step()

        for xs, ys in zip(inputs, self.labels, strict=False):
            if online.kind != "mer":
                step(xs, ys)
                continue
            before = parameters_to_vector(weights).detach()
            for x, y in zip(xs.split(1), ys.split(1), strict=True):
                step(x, y)
            after = parameters_to_vector(weights).detach()
            vector_to_parameters(before.lerp(after, settings["within"]), weights)
        return weights

    def check(self, name, rollout, module, weights, index=0):
        """Both must have changed the weights in the same way."""
        start = list(module.parameters())[-len(weights) :]
        ours = [w[index] for w in rollout.state_dict()["learner"][: len(weights)]]
        changes = ([w - s for w, s in zip(end, start, strict=True)] for end in (ours, weights))
        # In single precision, rounding flips a few ReLUs along a stream.
        require_agreement(name, *changes, tolerance=0.05 if name == "scratch" else 0.01)


def sgd_streams(device):
    """600 classes on 256 cached features. Only the product's time includes set-up and scoring."""
    contest = Contest(workloads.LONG, device, {"kind": "sgd", "lr_candidates": RATES}, 600)
    head, features = contest.cached()
    rollout = finish(contest.rollout(range(8)))
    contest.check("SGD streams", rollout, head, contest.plain(head, features, 1), index=1)
    ours, plain = race(
        [lambda: finish(contest.rollout(range(8))), lambda: contest.plain(head, features)],
        rounds=5,
        warmups=0,
    )
    yield "sgd_streams_seconds", ours
    yield "sgd_operations_per_step", operations_per_step(workloads.LONG, {"kind": "sgd"})
    yield "sgd_streams_vs_plain", len(RATES) * plain / ours


def other_streams(device):
    adam = {"kind": "adam", "lr_candidates": [1e-3]}
    mer = {"kind": "mer", "lr_candidates": [0.01], "within_candidates": [0.3]}
    scratch = {"kind": "sgd", "lr_candidates": [1e-4]}
    for name, workload, online, classes, protocol in (
        ("adam", workloads.LONG, adam, 200, {}),
        ("mer", workloads.LONG, mer, 50, {}),
        ("scratch", workloads.SMALL, scratch, 20, {"frozen_layers": 0}),
    ):
        contest = Contest(workload, device, online, classes, **protocol)
        yield f"{name}_stream_vs_plain", _stream_speedup(name, contest)
        yield f"{name}_operations_per_step", operations_per_step(workload, online, **protocol)


def operations_per_step(workload, online, **protocol):
    """Counted on meta tensors, which take a GPU's path and not the CPU's compiled loops."""
    contest = Contest(workload, torch.device("meta"), online, 8, **protocol)
    rollout = contest.rollout()
    return operations(lambda: finish(rollout)) / len(contest.labels)


def _stream_speedup(name, contest):
    module, inputs = contest.whole() if name == "scratch" else contest.cached()
    contest.check(name, finish(contest.rollout()), module, contest.plain(module, inputs))
    ours, plain = race(
        [lambda: finish(contest.rollout()), lambda: contest.plain(module, inputs)], 3, warmups=0
    )
    return plain / ours


def paper_evaluation(device):
    """Extrapolated from timed parts to 90 streams of 200 classes, drawn from the 659 test classes.

    The plain loop is the authors': the whole network goes forward and backward for each image, and
    Adam updates the head. Its scoring is left out, and the product's is counted.
    """
    adam = {"kind": "adam", "lr_candidates": [1e-4]}
    short = Contest(workloads.PAPER, device, adam, 2, outputs=1000)
    network, images = short.whole()

    def plain():
        return short.plain(network, images, learning=lambda module: module.head)

    short.check("paper evaluation", finish(short.rollout()), network, plain())
    contest = Contest(workloads.PAPER, device, adam, 200, outputs=1000, test_samples=5)
    reported = functools.partial(contest.rollout, tuning=False)
    reported()  # Fills the cache of features.

    def encode_five_classes():
        fresh = Representation(network, short.problem).features(contest.config.evaluation)
        fresh.prepare(contest.keys[: 5 * 15].cpu())
        return fresh.encoded_classes  # A GPU takes the others of their blocks too.

    contestants = [encode_five_classes, lambda: finish(reported()), plain]
    five_classes, stream, steps = race(contestants, rounds=5, warmups=0)
    encoding = five_classes * 659 / encode_five_classes()
    ours, theirs = encoding + 90 * stream, 90 * 3000 * steps / len(images)
    yield "evaluation_encoding_seconds", encoding
    yield "evaluation_seconds", ours
    yield "evaluation_plain_seconds", theirs
    yield "evaluation_vs_plain", theirs / ours


def more_streams(device):
    contest = Contest(workloads.LONG, device, {"kind": "sgd", "lr_candidates": [0.01]}, 50)

    def evaluation(streams):
        protocol = contest.config.evaluation.model_copy(
            update={"streams": streams, "tuning_streams": streams}
        )
        online = contest.config.online
        return lambda: finish(OnlineEvaluation(contest.representation, online, protocol, 0))

    few, many = evaluation(10), evaluation(100)
    few_seconds, many_seconds = race([few, many], rounds=3)
    yield "time_at_10x_streams", many_seconds / few_seconds
    yield "memory_at_10x_streams", peak_bytes(many) / peak_bytes(few)
