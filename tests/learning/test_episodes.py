"""Several episodes in one step, against the mean over a plain loop of single ones."""

import pytest
import torch
from torch.testing import assert_close

from oml_runner import EpisodicMethod, OmlError
from oml_runner.datasets.problem import Batch
from oml_runner.methods.step import Step
from support.problems import GATE, make_config, make_training, seeded

pytestmark = pytest.mark.usefixtures("float64")

EPISODES = 3
SIZES = {"tasks": 3, "shots": 4, "queries": 2}


def assert_is_the_mean(base, method, hidden=(), change=lambda network: None):
    many, single = (
        make_training(
            make_config(
                base,
                pretrain=SIZES | method | {"episodes_per_step": count},
                model={"head_widths": list(hidden)},
            )
        )
        for count in (EPISODES, 1)
    )
    network, problem = many.network, many.problem
    change(network)
    sample = many.method.sample(problem, seeded())
    assert len(sample.inputs) == many.method.samples_per_step
    each = list(map(Batch, sample.inputs.chunk(EPISODES), sample.targets.chunk(EPISODES)))
    assert not torch.equal(each[0].inputs, each[1].inputs)

    def mean_loss(method, samples):
        generator = seeded(1)
        steps = (Step(network, s, problem.criterion, network.encoder, generator) for s in samples)
        loss = torch.stack(list(map(method.loss, steps))).mean()
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        return loss, torch.autograd.grad(loss, weights, materialize_grads=True)

    together = mean_loss(many.method, [sample])
    assert_close(together, mean_loss(single.method, each), rtol=1e-8, atol=1e-11)
    assert together[1][0].abs().max() > 1e-6


@pytest.mark.parametrize("base", ["images", "sine", "waves"])
@pytest.mark.parametrize("hidden", [[], [5]], ids=str)
@pytest.mark.parametrize(
    "method",
    [
        {},
        {"first_order": True, "query_from": "both"},
        {"truncate": 4, "inner_batch_size": 2},
        {"order": "shuffled", "query_from": "trajectory"},
        {"kind": "maml_rep"},
    ],
    ids=str,
)
def test_an_inner_loop_of_sgd(base, hidden, method):
    assert_is_the_mean(base, method, hidden)


@pytest.mark.parametrize("method", [{"reset": "zero"}, {"remember": 2, "halves": True}], ids=str)
def test_the_options_for_classes(method):
    assert_is_the_mean("images", method, [5])


def through(kind, **settings):
    lists = {f"{name}_candidates": [value] for name, value in settings.items()}
    return {"kind": "through_learner", "learner": {"kind": kind, **lists}}


@pytest.mark.parametrize("method", [{}, through("sgd", lr=0.05)], ids=["oml", "through sgd"])
def test_a_head_that_the_fast_path_does_not_serve(method):
    def with_tanh(network):
        network.head[1] = torch.nn.Tanh()

    assert_is_the_mean("waves", method, [5], with_tanh)


@pytest.mark.parametrize(
    ("base", "method"),
    [
        ("images", through("prototypes")),
        ("images", through("gemcl", alpha=10.0, beta=1.0)),
        ("images", through("lda", shrinkage=0.5) | {"logit_scale": 0.01}),
        ("images", through("pglr", lr=1.0)),
        ("images", through("sgd", lr=0.05)),
        ("images", through("ridge", penalty=1.0)),
        ("waves", through("ridge", penalty=1.0)),
        ("waves", through("ridge", penalty=1.0) | {"shots": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else value["learner"]["kind"],
)
def test_through_a_learner(base, method):
    assert_is_the_mean(base, method)


def test_through_a_module_of_ones_own(request):
    example = request.config.rootpath / "examples" / "attention.py"
    assert_is_the_mean("images", through(f"{example}:Attention"))


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ({"kind": "anml"}, "ANML adapts the encoder"),
        ({"kind": "asb", "remember": 2}, "ASB keeps the weights"),
        ({"reset": "rows"}, "erase classes of the others"),
    ],
)
def test_a_method_that_takes_one_episode_says_why(method, reason):
    with pytest.raises(AssertionError, match=f"episodes_per_step.*{reason}"):
        make_config(
            "images",
            pretrain=SIZES | method | {"episodes_per_step": 2},
            model={"gate": GATE["images"]},
        )


def test_a_loss_that_reads_one_episode_never_gets_several():
    class Mine(EpisodicMethod):
        def loss(self, step):
            return self.episode(step).query.inputs.mean()

    config, method = make_config("sine"), Mine(kind="mine", episodes_per_step=2)
    (mistake,) = method.check(config.facts)
    assert "takes_many_episodes = True" in mistake.message
    training = make_training(config)
    training.method = method
    with pytest.raises(OmlError, match="Use all_episodes"):
        training.step()
