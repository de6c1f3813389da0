"""OML's learned inner rate against a plain loop, in training and along a stream."""

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call
from torch.testing import assert_close

from oml_runner.engine.representation import Representation
from oml_runner.engine.stream_copies import copies_for
from support.problems import finish, make_config, make_step, make_training, seeded, through_a_file

pytestmark = pytest.mark.usefixtures("float64")

RATE, LENGTH = 0.05, 12
both_forms = pytest.mark.parametrize("form", ["shared", "per_weight"])


def config_of(base, form, hidden=(5,), **settings):
    method = {"tasks": 3, "shots": 4, "queries": 2, "inner_lr": RATE, "learned_inner_lr": form}
    return make_config(base, pretrain=method | settings, model={"head_widths": list(hidden)})


def with_random_factors(config):
    training = make_training(config)
    for logarithm in training.network.prior.parameters():
        logarithm.detach().normal_(std=0.5, generator=seeded())
    return training


def plain_loss(head, fast, features, targets):
    outputs = functional_call(head, fast, features)
    if targets.is_floating_point():
        return F.mse_loss(outputs.view_as(targets), targets)
    return F.cross_entropy(outputs, targets)


def plain_sgd(network, fast, features, targets, rate, second_order=True):
    factors = [logarithm.exp() for logarithm in network.prior.parameters()]
    factors = factors * len(fast) if len(factors) == 1 else factors
    for sample in zip(features.split(1), targets.split(1), strict=True):
        loss = plain_loss(network.head, fast, *sample)
        gradients = torch.autograd.grad(loss, list(fast.values()), create_graph=second_order)
        terms = zip(fast.items(), factors, gradients, strict=True)
        fast = {name: w - rate * factor * g for (name, w), factor, g in terms}
    return fast


@both_forms
@pytest.mark.parametrize("base", ["images", "sine", "waves"])
@pytest.mark.parametrize("hidden", [[], [5]], ids=str)
@pytest.mark.parametrize(("episodes", "first_order"), [(1, False), (2, False), (2, True)])
def test_the_meta_gradient_is_that_of_the_loop(form, base, hidden, episodes, first_order):
    config = config_of(base, form, hidden, episodes_per_step=episodes, first_order=first_order)
    training = with_random_factors(config)
    network, problem, method = training.network, training.problem, training.method
    sample, losses = method.sample(problem, seeded()), []
    features = network.encoder(sample.inputs)
    for own, targets in zip(features.chunk(episodes), sample.targets.chunk(episodes), strict=True):
        start = dict(network.head.named_parameters())
        fast = plain_sgd(network, start, own[:LENGTH], targets[:LENGTH], RATE, not first_order)
        losses.append(plain_loss(network.head, fast, own[LENGTH:], targets[LENGTH:]))
    found, expected = (
        (loss, torch.autograd.grad(loss, list(network.parameters())))
        for loss in (method.loss(make_step(network, problem, sample)), torch.stack(losses).mean())
    )
    assert_close(found, expected, rtol=1e-8, atol=1e-12)
    assert found[1][-1].abs().max() > 1e-6


@both_forms
@pytest.mark.parametrize("base", ["images", "waves"])
def test_sgd_learns_a_stream_at_its_candidates_times_the_factors(form, base):
    # With classes, the stream has seven outputs where the episodes had three.
    config = config_of(base, form, **({"reset": "zero"} if base == "images" else {}))
    training, learner, rates = with_random_factors(config), config.online, [RATE, 0.01]
    network, problem = training.network, training.problem
    streams = {("stream",): Representation(network, problem)}
    candidates = [{"lr": rate} for rate in rates]
    copies = copies_for(learner, candidates, streams, config.evaluation, 7, 1, None)
    inputs, targets, _ = problem.episode(training.method, seeded())
    features = network.encoder(inputs)
    lesson = (part[None, None, :, None].repeat_interleave(2, 0) for part in (features, targets))
    state = learner.learn(copies, learner.start(copies), *lesson)
    names = dict(network.head.named_parameters())
    for copy, rate in enumerate(rates):
        start = [weight[copy].requires_grad_() for weight in copies.starting_weights()]
        fast = plain_sgd(network, dict(zip(names, start, strict=True)), features, targets, rate)
        assert_close([weight[copy] for weight in state.weights], list(fast.values()))


@both_forms
def test_the_factors_start_at_the_limit_and_train_through_a_resume(form):
    limited = {"inner_lr_limit": 0.001, "steps": 3}
    config = config_of("sine", form, **limited)
    whole, stopped, resumed = (make_training(config) for _ in range(3))
    start = make_training(config_of("sine", "none", **limited)).method.inner_lr
    logarithm = whole.network.prior.log_factors[0]
    assert start < whole.method.inner_lr == RATE
    assert_close(RATE * logarithm.exp(), torch.full_like(logarithm, start))
    before = logarithm.detach().clone()
    stopped.step()
    resumed.load_state_dict(through_a_file(stopped.state_dict()))
    assert_close(finish(resumed).network.state_dict(), finish(whole).network.state_dict())
    assert not torch.equal(logarithm, before)
