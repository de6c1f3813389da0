"""The learners that keep statistics, on features of any offset and scale, against NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from learning.test_field_learners import copies_of
from support.problems import make_config

CLASSES, SHOTS = 6, 4


def class_means(x, y):
    return np.stack([x[y == label].mean(0) for label in range(CLASSES)])


def euclidean(x, y, queries):
    return -((queries[:, None] - class_means(x, y)) ** 2).sum(2) / 2


def cosine(x, y, queries):
    """The distance between unit vectors gives the cosine less 1, without cancellation."""
    own, means = (v / np.linalg.norm(v, axis=1)[:, None] for v in (queries, class_means(x, y)))
    return -((own[:, None] - means) ** 2).sum(2) / 2 * np.linalg.norm(queries, axis=1)[:, None]


def lda(x, y, queries, shrinkage):
    means = class_means(x, y)
    covariance = (x - means[y]).T @ (x - means[y]) / len(x)
    target = covariance.diagonal().mean() * np.eye(x.shape[1])
    precision = np.linalg.inv((1 - shrinkage) * covariance + shrinkage * target)
    gaps = queries[:, None] - means
    return -(gaps @ precision * gaps).sum(2) / 2


def gemcl(x, y, queries, alpha, beta, student=False):
    """Leaves out the terms that are the same for all classes."""
    means = class_means(x, y)
    a, b = alpha + SHOTS / 2, beta + SHOTS * class_means((x - means[y]) ** 2, y) / 2
    squares = (queries[:, None] - means) ** 2
    if student:
        surprise = (a + 0.5) * np.log1p(squares * SHOTS / (2 * b * (SHOTS + 1)))
    else:
        surprise = squares * (a - 0.5) / (2 * b)
    return -(surprise + np.log(b) / 2).sum(2)


def student(*data, **settings):
    return gemcl(*data, **settings, student=True)


def ridge(x, y, queries, penalty):
    """The singular values of the samples themselves need no sums of products."""
    left, values, right = np.linalg.svd(x, full_matrices=False)
    return queries @ right.T * (values / (values**2 + penalty)) @ left.T @ np.eye(CLASSES)[y]


def cases(scale):
    prior = {"alpha": 2.0, "beta": 0.01 * scale**2}
    return {
        "euclidean": ({"kind": "prototypes"}, {}, euclidean),
        "cosine": ({"kind": "prototypes", "distance": "cosine"}, {}, cosine),
        "lda": ({"kind": "lda"}, {"shrinkage": 0.01}, lda),
        "gaussian": ({"kind": "gemcl"}, prior, gemcl),
        "student": ({"kind": "gemcl", "predictive": "student"}, prior, student),
        "ridge": ({"kind": "ridge"}, {"penalty": 0.1 * scale**2}, ridge),
    }


OFFSETS = {
    "none": lambda x, y: x,
    "all features": lambda x, y: x + 1e6,
    "a constant feature": lambda x, y: np.where(np.arange(x.shape[1]) == 0, 1e6, x),
    "half of the classes": lambda x, y: x + 1e5 * (y % 2)[:, None],
}


def samples(features, offset, scale):
    """Returns the stream, in a random order, its labels and the queries."""
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.permutation(CLASSES * SHOTS) % CLASSES, np.arange(CLASSES)])
    x = rng.normal(size=(CLASSES, features))[y] + 0.5 * rng.normal(size=(len(y), features))
    x = (scale * OFFSETS[offset](x, y)).astype(np.float32)
    return x[:-CLASSES], y[:-CLASSES], x[-CLASSES:]


def predictions(table, settings, x, y, queries):
    """Returns those after the stream in pieces, and those after it as one episode."""
    learner = make_config("images", online=table).online
    copies = copies_of(learner, x.shape[1], CLASSES, streams=1, candidates=[settings])
    for weight in copies.prior.parameters() if copies.prior else ():
        weight.data.zero_()
    x, y = (torch.tensor(part)[None, :, None, None] for part in (x, y))
    queries = torch.tensor(queries)[None]
    with torch.no_grad():
        state = learner.start(copies)
        for piece in zip(x.split(7, 1), y.split(7, 1), strict=True):
            state = learner.learn(copies, state, *piece)
        streamed = learner.predict(copies, state, queries)
        return streamed[0].numpy(), learner.predict_after(copies, x, y, queries)[0].numpy()


def assert_same_margins(found, expected):
    """Compares how far each class is behind the best, on the scale of the runner-up's margin."""
    found, expected = (logits - logits.max(1, keepdims=True) for logits in (found, expected))
    unit = -np.median(np.sort(expected)[:, -2])
    assert_allclose(found / unit, expected / unit, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("name", cases(1))
def test_the_margins_are_those_of_the_reference_at_any_offset_and_scale(name, offset):
    for scale in (1e-6, 1.0, 1e6):
        table, settings, reference = cases(scale)[name]
        for features in (8, 40):
            x, y, queries = samples(features, offset, scale)
            expected = reference(x.astype(float), y, queries.astype(float), **settings)
            for found in predictions(table, settings, x, y, queries):
                assert_same_margins(found, expected)


@pytest.mark.parametrize("offset", ["none", "all features"])
def test_a_penalty_below_rounding_gives_the_smallest_weights_that_fit(offset):
    x, y, queries = samples(40, offset, 1e6)
    expected = ridge(x.astype(float), y, queries.astype(float), 0.0)
    for found in predictions({"kind": "ridge"}, {"penalty": 1e-6}, x, y, queries):
        assert_allclose(found, expected, atol=0.01)


def test_one_large_feature_does_not_raise_the_penalty_on_the_others():
    x, y, queries = samples(8, "none", 1e-3)
    x[:, 0] *= 1e7
    queries[:, 0] *= 1e7
    expected = ridge(x.astype(float), y, queries.astype(float), 1e-9)
    for found in predictions({"kind": "ridge"}, {"penalty": 1e-9}, x, y, queries):
        assert_same_margins(found, expected)


def test_features_that_are_dead_in_some_classes_survive_a_tiny_prior():
    x, y, _ = (part.clip(min=0) for part in samples(40, "none", 1e6))
    x[y < 3, :20] = 0
    settings = {"alpha": 2.0, "beta": 1e-3}
    expected = gemcl(x.astype(float), y, x.astype(float), **settings)
    for found in predictions({"kind": "gemcl"}, settings, x, y, x):
        assert_allclose(found - found.max(1)[:, None], expected - expected.max(1)[:, None], 1e-6)
