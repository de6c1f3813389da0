"""LDA, ridge, GeMCL and PGLR beside loops that take one sample and one candidate at a time."""

import torch
import torch.nn.functional as F

from speed import workloads
from speed.measuring import race, require_agreement
from speed.streams import Contest, finish, operations_per_step

CLASSES = 100


def _running_moments(features, labels, spread):
    """Welford's update. `spread` is given each sample's deviations from the old and new mean."""
    counts, means = features.new_zeros(CLASSES, 1), features.new_zeros(CLASSES, features.shape[1])
    for x, label in zip(features, labels.tolist(), strict=True):
        counts[label] += 1
        deviation = x - means[label]
        means[label] += deviation / counts[label]
        spread(label, deviation, x - means[label])
    return counts, means


def lda(features, labels, queries, candidates):
    identity = torch.eye(features.shape[1]).to(features)
    scatter = 0 * identity
    _, means = _running_moments(features, labels, lambda _, old, new: scatter.addr_(old, new))
    covariance = scatter / len(features)
    for settings in candidates:
        target = covariance.diagonal().mean() * identity
        weights = torch.linalg.solve(covariance.lerp(target, settings["shrinkage"]), means.T)
        yield queries @ weights - (means.T * weights).sum(0) / 2


def ridge(features, labels, queries, candidates):
    identity = torch.eye(features.shape[1]).to(features)
    gram, correlation = 0 * identity, features.new_zeros(len(identity), CLASSES)
    for x, label in zip(features, labels.tolist(), strict=True):
        gram.addr_(x, x)
        correlation[:, label] += x
    for settings in candidates:
        yield queries @ torch.linalg.solve(gram + settings["penalty"] * identity, correlation)


def gemcl(features, labels, queries, candidates):
    squares = features.new_zeros(CLASSES, features.shape[1])
    counts, means = _running_moments(
        features, labels, lambda label, old, new: squares[label].addcmul_(old, new)
    )
    for settings in candidates:
        variance = (settings["beta"] + squares / 2) / (settings["alpha"] + counts / 2 - 1 / 2)
        density = torch.distributions.Normal(means, variance.sqrt())
        yield torch.stack([density.log_prob(query).sum(1) for query in queries])


def pglr(features, labels, queries, candidates):
    for settings in candidates:
        rows = features.new_ones(CLASSES, features.shape[1]).requires_grad_()
        for x, label in zip(features, labels, strict=True):
            (gradient,) = torch.autograd.grad(F.cross_entropy(F.normalize(rows) @ x, label), rows)
            rows.data[label] -= settings["lr"] * gradient[label]
        yield queries @ F.normalize(rows.detach()).T


def field_learners(device):
    """100 classes on 256 cached features, with each learner's default candidates."""
    for loop in (lda, ridge, gemcl, pglr):
        name, online = loop.__name__, {"kind": loop.__name__}
        yield (
            f"{name}_stream_vs_plain",
            _speedup(Contest(workloads.LONG, device, online, CLASSES), loop),
        )
        yield f"{name}_operations_per_step", operations_per_step(workloads.LONG, online)


def _speedup(contest, loop):
    candidates = contest.config.online.candidates()
    features, labels = contest.cached()[1].flatten(0, 1), contest.labels.flatten()
    # The product keeps its sums in double precision, and PGLR's rows in single.
    rows = features if loop is pglr else features.double()
    queries = slice(None, None, len(features) // CLASSES)

    def ours():
        return finish(contest.rollout(range(len(candidates))))

    def plain():
        return list(loop(rows, labels, rows[queries], candidates))

    inputs = features[queries].expand(len(candidates), -1, -1)
    found = ours()._predict(inputs, tasks=labels[queries].expand(len(candidates), -1))
    # Adding one number to all of a sample's outputs changes no prediction.
    centred = ([t - t.mean(1, keepdim=True) for t in outputs] for outputs in (found, plain()))
    require_agreement(loop.__name__, *centred, tolerance=0.01)
    ours_seconds, plain_seconds = race([ours, plain], rounds=3, warmups=0)
    return plain_seconds / ours_seconds
