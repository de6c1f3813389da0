"""The meta-objectives: adapt along a trajectory, then take the loss of the query batch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from oml_runner.learning.criteria import Criterion
from oml_runner.learning.encoders.network import Network, draw
from oml_runner.learning.fast import head_sgd
from oml_runner.learning.fast.factored_layer import FactoredLayer
from oml_runner.learning.problems.interface import Encode, Episode
from oml_runner.spec.pretraining import Anml, Episodic, MamlRep, Oml


class Rows(NamedTuple):
    """Some quantity of an episode: [step, batch, ...] and [query, ...]."""

    trajectory: Tensor
    query: Tensor


@torch.no_grad()
def reset_outputs(
    network: Network, episode: Episode, method: Episodic, generator: torch.Generator
) -> None:
    """Forget the trajectory's classes, in the meta-parameters themselves as the authors do."""
    layer = network.output_layer
    if method.reset == "output_layer":
        draw(layer.weight, layer.bias, network.init, generator)
    elif method.reset == "rows":
        classes = episode.targets[: method.tasks * method.shots : method.shots]
        rows = layer.weight.new_empty(method.tasks, layer.in_features)
        draw(rows, None, network.init, generator)
        layer.weight.index_copy_(0, classes, rows)


def oml_loss(
    network: Network,
    encode: Encode,
    episode: Episode,
    method: Oml,
    loss: Criterion,
    generator: torch.Generator,
) -> Tensor:
    order = None
    if method.order == "shuffled":
        length = method.tasks * method.shots
        order = torch.randperm(length, generator=generator, device=episode.targets.device)
    # The encoder is frozen in the inner loop, so one pass serves the whole episode.
    features, targets = (
        _arrange(rows, method, method.inner_batch_size, order)
        for rows in (encode(episode.inputs), episode.targets)
    )
    if method.truncate:
        return _truncated_loss(network, features, targets, method, loss)
    return _head_loss(network, features, targets, method, loss)


def maml_rep_loss(
    network: Network, encode: Encode, episode: Episode, method: MamlRep, loss: Criterion
) -> Tensor:
    def repeated(rows: Tensor) -> Rows:
        support, query = _arrange(rows, method, batch=method.tasks * method.shots)
        return Rows(support.expand(method.inner_steps, *support.shape[1:]), query)

    features, targets = repeated(encode(episode.inputs)), repeated(episode.targets)
    return _head_loss(network, features, targets, method, loss)


def anml_loss(network: Network, episode: Episode, method: Anml, loss: Criterion) -> Tensor:
    """The convolutions adapt, so no features can be shared between the inner steps."""
    assert network.encoder.gate is not None
    inputs, gates, targets = (
        _arrange(rows, method, method.inner_batch_size)
        for rows in (episode.inputs, network.encoder.gate(episode.inputs), episode.targets)
    )
    body = _Body(network)
    output_layer = FactoredLayer(network.output_layer, method.tasks * method.shots)
    fast: dict[str, Tensor] = {
        name: weight
        for name, weight in body.named_parameters()
        if not name.startswith("encoder.gate.")
    }
    steps = zip(inputs.trajectory, gates.trajectory, targets.trajectory, strict=True)
    for batch, gate, wanted in steps:
        features = functional_call(body, fast, (batch, gate))
        with torch.set_grad_enabled(not method.first_order):
            slopes = loss.slope(output_layer.outputs(features), wanted) / len(wanted)
            at_features = output_layer.descend(features, slopes, method.inner_lr)
        gradients = torch.autograd.grad(
            features,
            list(fast.values()),
            at_features,
            create_graph=not method.first_order,
            retain_graph=True,
        )
        fast = {
            name: weight.sub(gradient, alpha=method.inner_lr)
            for (name, weight), gradient in zip(fast.items(), gradients, strict=True)
        }
    outputs = output_layer.finish(functional_call(body, fast, (inputs.query, gates.query)))
    return loss.mean(outputs * method.logit_scale, targets.query)


class _Body(nn.Module):
    """A network without its output layer."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.encoder, self.hidden = network.encoder, network.head[:-1]

    def forward(self, inputs: Tensor, gate: Tensor) -> Tensor:
        features: Tensor = self.hidden(self.encoder(inputs, gate))
        return features


def _arrange(rows: Tensor, method: Episodic, batch: int, order: Tensor | None = None) -> Rows:
    length = method.tasks * method.shots
    trajectory, query = rows.split_with_sizes([length, len(rows) - length])
    if method.query_from == "trajectory":
        by_task = trajectory.reshape(method.tasks, method.shots, *rows.shape[1:])
        query = torch.cat([query, by_task[:, : method.queries].flatten(0, 1)])
    elif method.query_from == "both":
        query = torch.cat([query, trajectory])
    if order is not None:
        trajectory = trajectory[order]
    return Rows(trajectory.reshape(-1, batch, *rows.shape[1:]), query)


def _head_weights(network: Network) -> list[Tensor]:
    return [weight[None] for weight in network.head.parameters()]


def _head_loss(
    network: Network, features: Rows, targets: Rows, method: Episodic, loss: Criterion
) -> Tensor:
    weights, queries = _head_weights(network), features.query[None]
    steps = features.trajectory[None], targets.trajectory[None]
    if method.first_order:
        outputs = head_sgd.predict(_descend(weights, *steps, method, loss), queries)
    else:
        outputs = head_sgd.predict_after(weights, *steps, queries, method.inner_lr, loss)
    return loss.mean(outputs * method.logit_scale, targets.query[None])


def _descend(
    weights: list[Tensor], inputs: Tensor, targets: Tensor, method: Episodic, loss: Criterion
) -> list[Tensor]:
    if not method.first_order:
        return head_sgd.descend(weights, inputs, targets, method.inner_lr, loss)
    with torch.no_grad():
        adapted = head_sgd.descend(weights, inputs, targets, method.inner_lr, loss)
    # The adapted values, with the gradient passed straight to the starting ones.
    return [end + (start - start.detach()) for start, end in zip(weights, adapted, strict=True)]


def _truncated_loss(
    network: Network, features: Rows, targets: Rows, method: Oml, loss: Criterion
) -> Tensor:
    """The mean over windows of the loss on the tasks begun so far and the samples to remember."""
    weights, losses = _head_weights(network), []
    windows = zip(
        torch.split(features.trajectory[None], method.truncate, 1),
        torch.split(targets.trajectory[None], method.truncate, 1),
        strict=True,
    )
    for window, steps in enumerate(windows, start=1):
        weights = _descend(weights, *steps, method, loss)
        begun = math.ceil(window * method.truncate * method.inner_batch_size / method.shots)
        due = method.remember + begun * method.queries if method.order == "correlated" else None
        outputs = head_sgd.predict(weights, features.query[None, :due])
        losses.append(loss.mean(outputs * method.logit_scale, targets.query[None, :due]))
        weights = [weight.detach() for weight in weights]
    return torch.stack(losses).mean()
