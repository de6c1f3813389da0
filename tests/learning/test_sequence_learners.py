"""The transformers and SB-MCL, against loops that are written from their definitions."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.learners import sequence
from oml_runner.learners.base import Guidance
from oml_runner.nn.costs import bytes_in
from support.problems import finish, make_config, make_step, make_training, seeded, through_a_file

pytestmark = pytest.mark.usefixtures("float64")

TRANSFORMERS = ["transformer", "linear_transformer"]
SMALL = {"width": 6, "heads": 2, "head_width": 3, "guided_heads": 1}
TASKS, SHOTS, QUERIES, EPISODES = 4, 3, 2, 2


def through(base, kind, protocol=None, method=None, **keys):
    learner = {"kind": kind} | (SMALL if kind in TRANSFORMERS else {"width": 5, "latent": 4}) | keys
    sizes = {"tasks": TASKS, "shots": SHOTS, "queries": QUERIES, "episodes_per_step": EPISODES}
    pretrain = {"kind": "through_learner", "learner": learner} | sizes | (method or {})
    return make_config(base, pretrain=pretrain, online=learner, evaluation=protocol or {})


def episodes(config):
    """Return the copies, and the inputs, targets and queries of one step."""
    training, method = make_training(config), config.pretrain
    problem = training.problem
    step = make_step(training.network, problem, method.sample(problem, seeded()))
    support, query = method.all_episodes(step)
    inputs, targets = (part.unflatten(1, (TASKS, SHOTS, 1)) for part in support[:2])
    return step.copies([{}], 1, EPISODES), inputs, targets, query.inputs


def guidance(step=0):
    return Guidance(lambda: step, lambda: torch.arange(TASKS).repeat_interleave(QUERIES)[None])


def sinusoid(position, width):
    angles = [position / 10_000 ** (2 * (n // 2) / width) for n in range(width)]
    return torch.tensor([(math.cos if n % 2 else math.sin)(a) for n, a in enumerate(angles)])


def plain_transformer(learner, model, columns, features, targets, query):
    """Return one query's outputs, and each layer's first head's weights on the stream."""
    tokens = []
    for x, y in zip(model.read_features(features), targets, strict=True):
        y = (
            y.view(-1) @ model.read_target
            if y.is_floating_point()
            else model.read_target[columns[y]]
        )
        tokens += [x, x + y if learner.binding == "features" else y]
    tokens.append(model.read_features(query))
    if learner.binding == "position":
        tokens = [token + sinusoid(place, len(token)) for place, token in enumerate(tokens)]
    tokens, attention = torch.stack(tokens), []
    for layer in model.layers:
        q, k, v = layer.before(tokens).view(len(tokens), 3, 2, 3).permute(1, 2, 0, 3)
        if learner.kind == "transformer":
            weights = (q @ k.mT / 3**0.5).exp().tril()
        else:
            weights = ((F.elu(q) + 1) @ (F.elu(k) + 1).mT).tril()
        attention.append(weights[0, -1, :-1])
        tokens = tokens + layer.after(torch.cat(list(weights @ v / weights.sum(2, True)), 1))
        tokens = tokens + layer.mlp(tokens)
    return model.write(tokens[-1])[columns], attention


@pytest.mark.parametrize("kind", TRANSFORMERS)
@pytest.mark.parametrize(
    ("base", "keys"),
    [
        ("images", {"label_tokens": 7}),
        ("images", {"binding": "position", "layer_norm": False}),
        ("waves", {"binding": "position"}),
        ("sine", {}),
    ],
)
def test_reading_in_parallel_step_by_step_and_by_the_definition_agree(
    kind, base, keys, monkeypatch
):
    config = through(base, kind, **keys)
    learner, (copies, inputs, targets, queries) = config.online, episodes(config)
    torch.manual_seed(0)
    parallel, losses = learner.predict_in_training(copies, inputs, targets, queries, guidance())
    torch.manual_seed(0)
    state = learner.start(copies)
    for task in range(TASKS):
        for shot in range(SHOTS):
            one = slice(None), slice(task, task + 1), slice(shot, shot + 1)
            state = learner.learn(copies, state, inputs[one], targets[one])
    assert_close(learner.predict(copies, state, queries), parallel)
    monkeypatch.setattr(sequence, "_TOKENS_AT_ONCE", 7)
    torch.manual_seed(0)
    assert_close(learner.predict_after(copies, inputs, targets, queries), parallel)

    misses = []
    for copy in range(EPISODES):
        stream = inputs[copy].flatten(0, 2), targets[copy].flatten(0, 2)
        for number, query in enumerate(queries[copy]):
            given = learner, copies.prior, state["columns"][copy], *stream, query
            outputs, attention = plain_transformer(*given)
            assert_close(parallel[copy, number], outputs)
            shares = (w.view(TASKS, -1).sum(1)[number // QUERIES] / w.sum() for w in attention)
            misses += [-share.log() for share in shares]
    assert_close(losses["attention loss"], torch.stack(misses).mean())


def test_each_episode_deals_the_label_tokens_anew():
    config = through("images", "transformer", label_tokens=50)
    first, second = config.online.start(episodes(config)[0])["columns"].tolist()
    assert first != second
    assert len(set(first)) == len(set(second)) == TASKS


@pytest.mark.parametrize(("kind", "grows"), [("transformer", True), ("linear_transformer", False)])
def test_only_the_linear_ones_state_stays_as_large(kind, grows):
    config = through("waves", kind)
    learner, (copies, inputs, targets, _) = config.online, episodes(config)
    state, sizes = learner.start(copies), []
    for _ in range(3):
        sizes.append(bytes_in(state := learner.learn(copies, state, inputs, targets)))
    assert (sizes[0] < sizes[1] < sizes[2]) if grows else len(set(sizes)) == 1


@pytest.mark.parametrize("query_from", ["unseen", "trajectory", "both"])
def test_guidance_names_each_querys_task_and_ends(query_from):
    method = {"query_from": query_from, "steps": 3}
    config = through("images", "transformer", method=method, guided_steps=2)
    training = finish(make_training(config))
    assert training.history["logged"]["attention loss"]["step"] == [1, 2]
    sample = config.pretrain.sample(training.problem, seeded())
    _, query = config.pretrain.all_episodes(make_step(training.network, training.problem, sample))
    assert torch.equal(config.pretrain._query_tasks("cpu"), query.targets)


@pytest.mark.parametrize("base", ["images", "waves", "sine"])
def test_sb_mcl_is_its_batch_formula_in_any_order(base):
    config = through(base, "sb_mcl")
    learner, (copies, inputs, targets, queries) = config.online, episodes(config)
    model, state = copies.prior, learner.start(copies)
    with torch.no_grad():
        model.mean.normal_(generator=seeded(1))
        model.log_precision.normal_(generator=seeded(2))
    for task in (2, 0, 3, 1):
        state = learner.learn(copies, state, inputs[:, task, None], targets[:, task, None])
    found = learner.predict(copies, state, queries)

    def latent(rows):
        means, logs = model.guess(rows).chunk(2, 1)
        weights = torch.cat([model.log_precision[None], logs]).softmax(0)
        return (weights * torch.cat([model.mean[None], means])).sum(0)

    for copy, asked in enumerate(queries):
        x, y = inputs[copy].flatten(0, 2), targets[copy].flatten(0, 2)
        if base == "images":
            means, logs = model.guess(asked).chunk(2, 1)
            guesses = torch.distributions.Normal(means, (-logs / 2).exp())
            wanted = torch.stack([guesses.log_prob(latent(x[y == c])).sum(1) for c in range(4)], 1)
            assert_close(found[copy].log_softmax(1), wanted.log_softmax(1))
        else:
            z = latent(torch.cat([x, y.view(len(x), -1)], 1)).expand(len(asked), -1)
            assert_close(found[copy], model.decode(torch.cat([asked, z], 1)))


@pytest.mark.parametrize("kind", [*TRANSFORMERS, "sb_mcl"])
@pytest.mark.parametrize("base", ["images", "waves"])
def test_all_weights_train_and_an_evaluation_resumes_after_any_step(kind, base):
    config = through(base, kind, {"streams": 2, "tuning_streams": 1}, {"steps": 1})
    training = make_training(config)
    before = [weight.clone() for weight in training.network.prior.parameters()]
    finish(training)
    assert not any(map(torch.equal, before, training.network.prior.parameters()))

    def evaluation():
        representation = Representation(training.network, training.problem)
        return OnlineEvaluation(representation, config.online, config.evaluation, 0)

    work = evaluation()
    while not work.finished:
        work.step()
        state, work = through_a_file(work.state_dict()), evaluation()
        work.load_state_dict(state)
    whole = finish(evaluation()).arrays()
    assert not whole["diverged"].any()
    assert_close(work.arrays(), whole, equal_nan=True)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"pretrain": {"kind": "oml"}}, "only pretraining through it can train"),
        ({"online": {"kind": "transformer", "layers": 3}}, "must be 2, as in the transformer"),
        ({"evaluation": {"learned": [5]}}, "4 tasks give too few for 5 classes"),
        ({"online": {"kind": "transformer", "guided_heads": 9}}, "only 4 heads"),
    ],
)
def test_a_transformer_that_pretraining_hasnt_made_is_refused(tables, cause):
    learner = {"kind": "transformer"}
    pretrain = {"kind": "through_learner", "learner": learner, "tasks": 4}
    with pytest.raises(AssertionError, match=cause):
        make_config("images", **{"pretrain": pretrain, "online": learner} | tables)
