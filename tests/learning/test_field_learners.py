"""The learners that take no SGD steps on a head, against their formulas and with gradients."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, StudentT
from torch.testing import assert_close

from oml_runner.nn.copies import Copies
from oml_runner.nn.criteria import CrossEntropy
from support.problems import make_config, seeded

pytestmark = pytest.mark.usefixtures("float64")

STREAMS, CLASSES, SHOTS = 2, 3, 4


def prototypes(learner, prior, x, y, queries):
    means = torch.stack([x[y == label].mean(0) for label in range(CLASSES)])
    if learner.distance == "cosine":
        return queries @ F.normalize(means).T
    return -(queries[:, None] - means).square().sum(2) / 2


def lda(learner, prior, x, y, queries, shrinkage):
    means = torch.stack([x[y == label].mean(0) for label in range(CLASSES)])
    covariance = (x - means[y]).T.cov(correction=0)
    target = covariance.diagonal().mean() * torch.eye(x.shape[1])
    precision = torch.linalg.inv((1 - shrinkage) * covariance + shrinkage * target)
    return queries @ precision @ means.T - (means @ precision * means).sum(1) / 2


def ridge(learner, prior, x, y, queries, penalty):
    if learner.random_features:
        x, queries = ((rows @ prior.random_map).relu() for rows in (x, queries))
    wanted = y[:, None] if y.is_floating_point() else F.one_hot(y).double()
    precision, mean = torch.eye(x.shape[1]), torch.zeros(x.shape[1], 1)
    if learner.prior == "full":
        precision, mean = torch.linalg.inv(prior.root @ prior.root.T), prior.mean
    precision = penalty * prior.log_penalty.exp() * precision
    return queries @ torch.linalg.inv(x.T @ x + precision) @ (x.T @ wanted + precision @ mean)


def gemcl(learner, prior, x, y, queries, alpha, beta):
    scores = []
    for own in (x[y == label] for label in range(CLASSES)):
        n, mean = len(own), own.mean(0)
        a = alpha * prior.log_alpha.exp() + n / 2
        b = beta * prior.log_beta.exp() + (own - mean).square().sum(0) / 2
        if learner.predictive == "student":
            density = StudentT(2 * a, mean, (b * (n + 1) / (a * n)).sqrt())
        else:
            density = Normal(mean, (b / (a - 0.5)).sqrt())
        scores.append(density.log_prob(queries).sum(1))
    return torch.stack(scores, 1)


def pglr(learner, prior, x, y, queries, lr):
    rows = torch.ones(CLASSES, x.shape[1], requires_grad=True)
    for features, label in zip(x, y, strict=True):
        loss = F.cross_entropy(F.normalize(rows) @ features, label)
        (gradient,) = torch.autograd.grad(loss, rows, create_graph=True)
        rows = rows - lr * gradient * F.one_hot(label, CLASSES)[:, None]
    return queries @ F.normalize(rows).T


def matching(learner, prior, x, y, queries, sharpness):
    cosines = F.cosine_similarity(queries[:, None], x, dim=2)
    logits = sharpness * prior.log_sharpness.exp() * cosines
    if not y.is_floating_point():
        return torch.stack([logits[:, y == label].logsumexp(1) for label in range(CLASSES)], 1)
    slopes = [
        torch.linalg.lstsq((root * x.norm(dim=1))[:, None], root * y).solution
        for root in logits.softmax(1).sqrt()
    ]
    return queries.norm(dim=1, keepdim=True) * torch.stack(slopes)


PENALTIES = {"kind": "ridge", "penalty_candidates": [0.1, 3.0]}
PRIORS = {"kind": "gemcl", "alpha_candidates": [0.7, 100.0], "beta_candidates": [0.3]}
CASES = {
    "euclidean": ({"kind": "prototypes"}, prototypes),
    "cosine": ({"kind": "prototypes", "distance": "cosine"}, prototypes),
    "lda": ({"kind": "lda", "shrinkage_candidates": [0.01, 0.7]}, lda),
    "ridge": (PENALTIES, ridge),
    "regression": (PENALTIES, ridge),
    "ranpac": (PENALTIES | {"random_features": 17}, ridge),
    "alpaca regression": (PENALTIES | {"prior": "full"}, ridge),
    "gaussian": (PRIORS, gemcl),
    "student": (PRIORS | {"predictive": "student"}, gemcl),
    "pglr": ({"kind": "pglr", "lr_candidates": [5.0, 0.5]}, pglr),
    "matching": ({"kind": "matching", "sharpness_candidates": [3.0, 30.0]}, matching),
    "sharp matching": ({"kind": "matching", "sharpness_candidates": [1e4]}, matching),
    "matching regression": ({"kind": "matching", "sharpness_candidates": [3.0, 30.0]}, matching),
}


def copies_of(learner, features, outputs, streams=STREAMS, candidates=None):
    torch.manual_seed(0)
    prior = learner.build_prior(features, outputs)
    for weight in prior.parameters() if prior else ():
        weight.data += 0.1 * torch.randn_like(weight)
    return Copies(
        candidates=candidates or learner.candidates(),
        streams=[(stream,) for stream in range(streams)],
        features=features,
        outputs=outputs,
        batch_size=2,
        criterion=CrossEntropy(),
        device=torch.device("cpu"),
        dtype=torch.get_default_dtype(),
        layers=None,
        starting_weights=None,
        prior=prior,
    )


def comparable(name, outputs):
    """These learners may add any one number to all the logits of a sample."""
    return outputs.log_softmax(-1) if name in ("euclidean", "lda") else outputs


def data(name, features):
    generator, shape = seeded(), (STREAMS, CLASSES, SHOTS // 2, 2)
    inputs = 1 + torch.randn(*shape, features, generator=generator)
    targets = torch.arange(CLASSES)[:, None, None].expand(shape)
    if "regression" in name:
        targets = torch.randn(shape, generator=generator)
    return inputs, targets, torch.randn(STREAMS, 5, features, generator=generator)


@pytest.mark.parametrize("features", [5, 20], ids=["few features", "singular"])
@pytest.mark.parametrize("name", CASES)
def test_a_stream_in_pieces_gives_the_reference_for_each_copy(name, features):
    table, reference = CASES[name]
    learner = make_config("images", online=table).online
    copies = copies_of(learner, features, 1 if "regression" in name else CLASSES)
    inputs, targets, queries = data(name, features)
    repeats = len(copies.candidates)
    with torch.no_grad():
        state = learner.start(copies)
        for piece in (slice(1), slice(1, None)):
            tasks = (torch.cat([part[:, piece]] * repeats) for part in (inputs, targets))
            state = learner.learn(copies, state, *tasks)
            found = learner.predict(copies, state, torch.cat([queries] * repeats))
    for copy, (settings, s) in enumerate(itertools.product(copies.candidates, range(STREAMS))):
        stream = inputs[s].flatten(0, 2), targets[s].flatten(), queries[s]
        expected = reference(learner, copies.prior, *stream, **settings)
        assert_close(comparable(name, found[copy]), comparable(name, expected))


@pytest.mark.parametrize("features", [5, 20], ids=["few features", "singular"])
@pytest.mark.parametrize("name", CASES)
def test_an_episode_has_the_gradients_of_the_reference(name, features):
    table, reference = CASES[name]
    learner = make_config("images", online=table).online
    settings, outputs = learner.candidates()[0], 1 if "regression" in name else CLASSES
    copies = copies_of(learner, features, outputs, streams=1, candidates=[settings])
    inputs, targets, queries = (part[:1] for part in data(name, features))
    leaves = [inputs.requires_grad_(), queries.requires_grad_()]
    leaves += copies.prior.parameters() if copies.prior else []
    found = learner.predict_after(copies, inputs, targets, queries)[0]
    episode = inputs.flatten(0, 3), targets.flatten(), queries[0]
    expected = reference(learner, copies.prior, *episode, **settings)
    found, expected = comparable(name, found), comparable(name, expected)
    assert_close(*((o, torch.autograd.grad(o.sin().sum(), leaves)) for o in (found, expected)))


@pytest.mark.parametrize("scale", [0.0, 1e-4, 1.0, 1e4])
@pytest.mark.parametrize("kind", ["lda", "ridge", "gemcl", "pglr", "matching"])
def test_one_sample_a_class_and_dead_features_give_a_score(kind, scale):
    torch.set_default_dtype(torch.float32)
    learner = make_config("images", online={"kind": kind}).online
    copies = copies_of(learner, features=8, outputs=CLASSES + 1, streams=1)
    inputs = scale * torch.eye(8)[:CLASSES].expand(copies.count, -1, -1)
    targets = torch.arange(CLASSES).expand(copies.count, -1)
    with torch.no_grad():
        outputs = learner.predict_after(
            copies, inputs[:, :, None, None], targets[..., None, None], inputs
        )
    assert outputs[..., :CLASSES].isfinite().all()
    assert not outputs.isnan().any()
    assert scale < 1 or (outputs.argmax(2) == targets).all()
