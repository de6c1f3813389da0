"""A whole meta-step, sampling included, beside the floor and beside the `higher` library."""

import copy
from unittest import mock

import higher
import torch

from oml_runner.methods.step import Step
from oml_runner.nn import devices
from oml_runner.nn.fast import winograd
from oml_runner.nn.graphs import cuda
from speed import workloads
from speed.measuring import operations, peak_bytes, race, require_agreement


class Contest:
    def __init__(self, workload, device, **tables):
        self.config = workloads.configure(workload, **tables)
        self.method = self.config.pretrain
        self.training = workloads.start_training(self.config, device)
        self.step = self.training.step
        while not self.training.settled:
            self.step()
        self.criterion = self.training.problem.criterion
        generator = torch.Generator(device).manual_seed(0)
        self.inputs, self.targets, _ = self.episode = self.training.problem.episode(
            self.method, generator
        )
        self.network = copy.deepcopy(self.training.network).requires_grad_()
        self.graphed = devices.uses_graphs(device)
        self.optimizer = torch.optim.Adam(
            self.network.parameters(), self.method.lr, fused=True, capturable=self.graphed
        )

    def plain_step(self):
        """The product's step, without a graph."""
        with mock.patch.object(self.training, "_graph", None):
            self.training.step()

    def floor_step(self):
        """An ordinary supervised step on the same inputs, which are already at hand."""
        self.optimizer.zero_grad()
        with winograd.allowed():
            self.criterion.mean(self.network(self.inputs), self.targets).backward()
        self.optimizer.step()

    def fastest_floor(self):
        """Where the product has graphs, the floor is replayed from one too."""
        if not self.graphed:
            return self.floor_step
        with cuda.on_capture_stream():
            for _ in range(3):
                self.floor_step()
        return cuda.capture(self.floor_step, [])

    def higher_step(self):
        self.optimizer.zero_grad()
        self._higher_backward(self.network, self.network, self.inputs)
        self.optimizer.step()

    def _higher_backward(self, module, network, inputs):
        """As higher's examples do: the patched module runs whole at every inner step."""
        length, batch = self.method.tasks * self.method.shots, self.method.inner_batch_size
        inner = torch.optim.SGD(network.head.parameters(), self.method.inner_lr)
        steps = zip(inputs[:length].split(batch), self.targets[:length].split(batch), strict=True)
        with higher.innerloop_ctx(module, inner, copy_initial_weights=False) as (patched, sgd):
            for x, y in steps:
                sgd.step(self.criterion.mean(patched(x), y))
            query = self.criterion.mean(patched(inputs[length:]), self.targets[length:])
        return query.backward(retain_graph=module is not network)

    def check(self, name, *, whole=False):
        """The product's meta-gradient against higher's. Unless `whole`, on shared features."""
        network, features = self.network, self.network.encoder(self.inputs)
        leaf = features.detach().requires_grad_()
        leaves = list(network.parameters()) if whole else [leaf, *network.head.parameters()]
        encoded = features if whole else leaf
        ours = self.method.loss(
            Step(network, self.episode, self.criterion, lambda _: encoded, None)
        )
        found = torch.autograd.grad(ours, leaves)
        network.zero_grad()
        module, inputs = (network, self.inputs) if whole else (network.head, leaf)
        self._higher_backward(module, network, inputs)
        require_agreement(name, found, [tensor.grad for tensor in leaves])


def over_floor(device):
    contests = {
        "paper": (workloads.PAPER, 7),
        "small": (workloads.SMALL, 200),
        "sine": (workloads.SINE, 25),
        "paper_mlp": (workloads.PAPER_MLP, 5),
        "sine_mlp": (workloads.SINE_MLP, 3),
        "long": (workloads.LONG, 25),
    }
    for name, (workload, rounds) in contests.items():
        contest = Contest(workload, device)
        contest.check(name)
        ours, floor = race([contest.step, contest.fastest_floor()], rounds)
        yield f"{name}_step_ms", 1000 * ours
        yield f"{name}_step_over_floor", ours / floor
        yield f"{name}_operations_per_inner_step", operations_per_inner_step(contest)
        yield f"{name}_step_peak_mib", peak_bytes(contest.plain_step) / 2**20


def operations_per_inner_step(contest):
    """Those beyond the floor's."""
    contest.floor_step()  # The first one also makes Adam's state.
    extra, method = operations(contest.plain_step) - operations(contest.floor_step), contest.method
    return extra / (method.tasks * method.shots // method.inner_batch_size)


def against_higher(device):
    contest = Contest(workloads.SMALL, device)
    contest.check("small, with the encoder", whole=True)
    ours, theirs = race([contest.step, contest.higher_step], rounds=20)
    yield "small_step_vs_higher", theirs / ours


def longer_trajectories(device):
    """Ten times the inner steps on the same classes or functions, which is ten times the work."""
    for name, workload, method in (
        ("sine", workloads.SINE, [{"shots": 320, "queries": 8}, {"shots": 3200, "queries": 80}]),
        ("long", workloads.LONG, [{"shots": 1, "queries": 1}, {"shots": 10, "queries": 10}]),
    ):
        short, long = (Contest(workload, device, pretrain=m) for m in method)
        short_seconds, long_seconds = race([short.step, long.step], rounds=5)
        yield f"{name}_time_at_10x_trajectory", long_seconds / short_seconds
        yield (
            f"{name}_memory_at_10x_trajectory",
            peak_bytes(long.plain_step) / peak_bytes(short.plain_step),
        )
