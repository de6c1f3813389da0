"""Each method's objective against a loop written from its definition."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call
from torch.testing import assert_close

from oml_runner.engine.starting_network import starting_network
from oml_runner.methods.supervised import set_kl
from support.problems import GATE, make_config, make_problem, make_step, seeded

pytestmark = pytest.mark.usefixtures("float64")

TASKS, SHOTS, QUERIES, RATE = 3, 4, 2, 0.05
LENGTH = TASKS * SHOTS


def plain_loss(outputs, targets):
    if targets.is_floating_point():
        return F.mse_loss(outputs[:, 0], targets)
    return F.cross_entropy(outputs, targets)


class Case:
    def __init__(self, base, kind="oml", model=None, **settings):
        episode = {"tasks": TASKS, "shots": SHOTS, "queries": QUERIES, "inner_lr": RATE}
        self.remember = 2 if base == "images" and settings.get("reset") != "zero" else 0
        method = {"kind": kind, "remember": self.remember, **episode, **settings}
        model = ({"gate": GATE[base]} if kind == "anml" else {}) | (model or {})
        config = make_config(base, pretrain=method, model=model)
        self.method, self.problem = config.pretrain, make_problem(config)
        self.network = starting_network(config.model, config.pretrain, self.problem, config.seed)
        self.episode = self.problem.episode(self.method, seeded())
        self.weights = [w for w in self.network.parameters() if w.requires_grad]

    def product(self):
        return self.method.loss(make_step(self.network, self.problem, self.episode))

    def start(self, prefixes=("head.",)):
        return {
            name: w if w.requires_grad else w.clone().requires_grad_()
            for name, w in self.network.named_parameters()
            if name.startswith(prefixes)
        }

    def loss_at(self, fast, rows, scale=1.0):
        outputs = functional_call(self.network, fast, self.episode.inputs[rows])
        return plain_loss(scale * outputs, self.episode.targets[rows])

    def adapt(self, fast, batches, second_order=True):
        """The whole network runs anew at every step."""
        for rows in batches:
            loss = self.loss_at(fast, rows)
            gradients = torch.autograd.grad(loss, list(fast.values()), create_graph=second_order)
            fast = {n: w - RATE * g for (n, w), g in zip(fast.items(), gradients, strict=True)}
        return fast

    def assert_matches(self, reference):
        product = self.product()
        assert_close(product, reference, rtol=1e-10, atol=1e-12)
        gradients = [
            torch.autograd.grad(loss, self.weights, materialize_grads=True)
            for loss in (product, reference)
        ]
        assert_close(*gradients, rtol=1e-8, atol=1e-12)
        assert gradients[0][0].abs().max() > 1e-6


ONE_BY_ONE = [[row] for row in range(LENGTH)]
QUERY = slice(LENGTH, None)
both = pytest.mark.parametrize("base", ["images", "sine"])


@both
@pytest.mark.parametrize("hidden", [[], [5, 4]], ids=str)
@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("batch", [1, 2])
def test_oml(base, hidden, first_order, batch):
    case = Case(
        base, model={"head_widths": hidden}, first_order=first_order, inner_batch_size=batch
    )
    batches = torch.arange(LENGTH).split(batch)
    case.assert_matches(case.loss_at(case.adapt(case.start(), batches, not first_order), QUERY))


@both
@pytest.mark.parametrize("hidden", [[], [5, 4]], ids=str)
@pytest.mark.parametrize(
    "settings",
    [{}, {"first_order": True}, {"truncate": 4}, {"truncate": 4, "first_order": True}],
    ids=str,
)
def test_the_shortcuts_give_what_the_loop_in_omls_file_gives(base, hidden, settings):
    case = Case(base, model={"head_widths": hidden}, inner_batch_size=2, **settings)
    calls = []
    # A hook could change anything, so a head that has one takes the loop.
    with case.network.head.register_forward_hook(lambda *_: calls.append(None)):
        by_the_loop = case.product()
    assert len(calls) > LENGTH // 2
    case.assert_matches(by_the_loop)


@both
@pytest.mark.parametrize("first_order", [False, True])
def test_oml_on_a_head_that_the_fast_path_does_not_serve(base, first_order):
    case = Case(base, model={"head_widths": [5]}, first_order=first_order)
    case.network.head[1] = torch.nn.Tanh()
    case.assert_matches(case.loss_at(case.adapt(case.start(), ONE_BY_ONE, not first_order), QUERY))


def through(base, learner, **settings):
    episode = {"tasks": TASKS, "shots": SHOTS, "queries": QUERIES, **settings}
    config = make_config(base, pretrain={"kind": "through_learner", "learner": learner, **episode})
    case = Case(base)
    case.method, case.network = (
        config.pretrain,
        starting_network(config.model, config.pretrain, case.problem, config.seed),
    )
    case.episode = case.problem.episode(case.method, seeded())
    case.weights = list(case.network.parameters())
    return case


def test_through_prototypes_is_protonet():
    case = through("images", {"kind": "prototypes"})
    features = case.network.encoder(case.episode.inputs)
    means = features[:LENGTH].view(TASKS, SHOTS, -1).mean(1)
    distances = (features[QUERY, None] - means).square().sum(2)
    labels = torch.arange(TASKS).repeat_interleave(QUERIES)
    case.assert_matches(F.cross_entropy(-distances / 2, labels))


def test_a_learned_scale_multiplies_the_logits():
    case = through("images", {"kind": "prototypes"}, learn_scale=True, logit_scale=2.0)
    case.network.log_scale.data += math.log(3)
    fixed = through("images", {"kind": "prototypes"}, logit_scale=6.0)
    assert_close(case.product(), fixed.product())
    assert torch.autograd.grad(case.product(), case.network.log_scale)[0] != 0


@both
@pytest.mark.parametrize("dense", [True, False])
def test_through_sgd_is_oml(base, dense):
    case = through(base, {"kind": "sgd", "lr_candidates": [RATE]})
    if not dense:
        case.network.head.insert(0, torch.nn.Tanh())
    case.assert_matches(case.loss_at(case.adapt(case.start(), ONE_BY_ONE), QUERY))


@both
def test_queries_from_the_trajectory(base):
    case = Case(base, query_from="trajectory")
    own = [task * SHOTS + shot for task in range(TASKS) for shot in range(QUERIES)]
    rows = [*range(LENGTH, LENGTH + case.remember), *own]
    case.assert_matches(case.loss_at(case.adapt(case.start(), ONE_BY_ONE), rows))


@both
def test_queries_joined_by_the_whole_trajectory(base):
    case = Case(base, query_from="both")
    assert len(case.episode.inputs) == LENGTH + case.remember + TASKS * QUERIES
    case.assert_matches(case.loss_at(case.adapt(case.start(), ONE_BY_ONE), slice(None)))


@both
def test_shuffled_trajectories(base):
    case = Case(base, order="shuffled")
    batches = torch.randperm(LENGTH, generator=seeded(1)).split(1)
    case.assert_matches(case.loss_at(case.adapt(case.start(), batches), QUERY))


def test_a_head_that_starts_at_zero_with_scaled_logits():
    case = Case("images", model={"unit_length": True}, reset="zero", logit_scale=30.0)
    assert case.network.output_layer.weight.shape[0] == TASKS
    assert not case.network.output_layer.weight.any()
    case.assert_matches(case.loss_at(case.adapt(case.start(), ONE_BY_ONE), QUERY, scale=30))


@both
def test_truncated_unrolling(base):
    case = Case(base, truncate=5)
    fast, losses = case.start(), []
    # After 5, 10 and 12 steps, 2, 3 and 3 tasks have begun.
    for window, begun in ((ONE_BY_ONE[:5], 2), (ONE_BY_ONE[5:10], 3), (ONE_BY_ONE[10:], 3)):
        fast = case.adapt(fast, window)
        losses.append(case.loss_at(fast, slice(LENGTH, LENGTH + case.remember + begun * QUERIES)))
        fast = {name: w.detach().requires_grad_() for name, w in fast.items()}
    case.assert_matches(sum(losses) / 3)


@both
def test_maml_rep(base):
    case = Case(base, "maml_rep", inner_steps=5)
    case.assert_matches(case.loss_at(case.adapt(case.start(), [slice(LENGTH)] * 5), QUERY))


@both
@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"inner_batch_size": 2, "model": {"head_widths": [5]}}, {"reset": "zero"}],
    ids=str,
)
def test_anml_adapts_all_but_the_gate(base, first_order, settings):
    case = Case(base, "anml", first_order=first_order, **settings)
    batches = torch.arange(LENGTH).split(case.method.inner_batch_size)
    fast = case.adapt(case.start(("head.", "encoder.layers.")), batches, not first_order)
    case.assert_matches(case.loss_at(fast, QUERY))


INSTANCE_NORM = {"encoder": [{"kind": "conv", "channels": 3, "norm": "instance", "pool": 2}]}


@pytest.mark.parametrize(
    ("base", "kind", "model"),
    [
        *((base, kind, {}) for base in ("images", "sine") for kind in ("oml", "maml_rep", "anml")),
        ("images", "oml", {"head_widths": [5]}),
        ("sine", "oml", {"head_widths": [5]}),
        ("images", "oml", {"encoder": [{"kind": "conv", "channels": 3, "norm": "batch"}]}),
        ("images", "anml", INSTANCE_NORM),
    ],
    ids=str,
)
def test_the_meta_gradient_matches_finite_differences(base, kind, model):
    case, generator = Case(base, kind, model), seeded(2)
    for weight in case.weights:  # Away from the kinks that zero biases put ReLUs on.
        weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    gradients = torch.autograd.grad(case.product(), case.weights)
    for weight, gradient in zip(case.weights, gradients, strict=True):
        direction = 1e-6 * torch.randn(weight.shape, generator=generator)
        weight.data += direction
        above = case.product().item()
        weight.data -= 2 * direction
        below = case.product().item()
        weight.data += direction
        expected = (gradient * direction).sum().item()
        assert (above - below) / 2 == pytest.approx(expected, rel=1e-5, abs=1e-14)


@pytest.mark.parametrize("reset", ["none", "rows", "output_layer"])
def test_reset_redraws_what_it_names(reset):
    case = Case("images", reset=reset)
    before = case.network.output_layer.weight.clone()
    with torch.no_grad():
        case.method.before_loss(make_step(case.network, case.problem, case.episode, seed=3))
    changed = (case.network.output_layer.weight != before).any(1).nonzero().flatten().tolist()
    trajectory = sorted(set(case.episode.targets[:LENGTH].tolist()))
    assert changed == {"none": [], "rows": trajectory, "output_layer": list(range(12))}[reset]


def test_set_kl_by_hand():
    features = torch.tensor([[0.0, 0.1, 0.2], [0.0, 0.05, 0.6]], requires_grad=True)
    ratio = 0.1 / (0.4 + 1e-4)
    penalty = set_kl(features, beta=0.1)
    assert penalty.item() == pytest.approx((ratio - math.log(ratio) - 1) / 3)
    slope = (1 - ratio) / (0.4 + 1e-4) / 3 / 2
    assert_close(torch.autograd.grad(penalty, features)[0], torch.tensor([[0, 0, slope]] * 2))


@both
@pytest.mark.parametrize("srnn", [False, True])
def test_supervised_objectives(base, srnn):
    method = {"kind": "srnn", "beta": 0.05, "penalty": 2.0} if srnn else {"kind": "pretraining"}
    config = make_config(base, pretrain=method, model={"head_widths": [5]})
    problem = make_problem(config)
    network, batch = (
        starting_network(config.model, config.pretrain, problem, config.seed),
        problem.batch(9, seeded()),
    )
    outputs = network(batch.inputs)
    if base == "sine":
        outputs = outputs[torch.arange(9), batch.functions, None]
    expected = plain_loss(outputs, batch.targets)
    if srnn:
        expected = expected + 2 * set_kl(network.encoder(batch.inputs), 0.05)
    found = config.pretrain.loss(make_step(network, problem, batch))
    assert_close(found, expected)


def test_a_cosine_head_compares_directions():
    method = {"kind": "pretraining", "cosine_head": True, "logit_scale": 16.0}
    config = make_config("images", pretrain=method, model={"unit_length": True})
    problem = make_problem(config)
    network, batch = (
        starting_network(config.model, config.pretrain, problem, config.seed),
        problem.batch(9, seeded()),
    )
    raw = network.encoder.layers(batch.inputs)
    cosines = F.cosine_similarity(raw[:, None], network.output_layer.weight, dim=2)
    found = config.pretrain.loss(make_step(network, problem, batch))
    assert_close(found, F.cross_entropy(16 * cosines, batch.targets))
