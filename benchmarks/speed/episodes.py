"""Sixteen episodes in one meta-step, against sixteen steps of one episode each."""

import torch

from oml_runner.datasets.problem import Batch
from oml_runner.methods.step import Step
from speed import workloads
from speed.measuring import race, require_agreement

EPISODES = 16


def gradient(training, sample):
    network = training.network
    step = Step(network, sample, training.problem.criterion, network.encoder, None)
    return torch.autograd.grad(training.method.loss(step), list(network.parameters()))


def check(many, single):
    """The step's meta-gradient against the mean of its episodes' own. The networks are equal."""
    sample = many.method.sample(many.problem, torch.Generator(many.problem.device).manual_seed(0))
    each = map(Batch, sample.inputs.chunk(EPISODES), sample.targets.chunk(EPISODES))
    alone = zip(*(gradient(single, episode) for episode in each), strict=True)
    mean = [torch.stack(gradients).mean(0) for gradients in alone]
    require_agreement("episodes", gradient(many, sample), mean)


def episodes(device):
    many, single = (
        workloads.start_training(
            workloads.configure(workloads.WAVES, pretrain={"episodes_per_step": count}), device
        )
        for count in (EPISODES, 1)
    )
    check(many, single)
    for training in (many, single):
        while not training.settled:
            training.step()

    def single_steps():
        for _ in range(EPISODES):
            single.step()

    together, apart = race([many.step, single_steps], rounds=9)
    yield "episodes_16_step_ms", 1000 * together
    yield "episodes_1_step_ms", 1000 * apart / EPISODES
    yield "episodes_16_vs_1", apart / together
