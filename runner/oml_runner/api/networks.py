"""The fast OML step and the online evaluation, for your own modules and arrays."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError
from torch import Tensor, nn

from oml_runner.errors import InputError
from oml_runner.kinds.evaluation import Evaluation
from oml_runner.kinds.section import Section
from oml_runner.learning.criteria import Criterion, CrossEntropy, SquaredError
from oml_runner.learning.encoders.network import Encoder, Network
from oml_runner.learning.evaluation.protocol import OnlineEvaluation
from oml_runner.learning.evaluation.representation import Representation
from oml_runner.learning.fast import head_sgd
from oml_runner.learning.problems.arrays import ArrayProblem, Tasks
from oml_runner.spec.checks import check_protocol
from oml_runner.spec.mistakes import explain, refuse
from oml_runner.spec.online import Online
from oml_runner.spec.toml_file import dotted
from oml_runner.storage import results

if TYPE_CHECKING:
    import xarray

Pair = tuple[Tensor, Tensor]


def oml_loss(
    encoder: nn.Module,
    head: nn.Module,
    trajectory: Pair,
    query: Pair,
    *,
    inner_lr: float,
    batch_size: int = 1,
) -> Tensor:
    """The query loss after SGD on `head` along `trajectory`. Its gradient is OML's, second order.

    Both pairs are inputs [sample, ...] and targets [sample]. Integer targets mean cross-entropy,
    and floats the squared error of a single output. `head` is an `nn.Linear`, or an
    `nn.Sequential` of them with `nn.ReLU` between. It isn't changed.
    """
    (inputs, targets), (query_inputs, query_targets) = trajectory, query
    if len(inputs) % batch_size:
        raise InputError(f"batch_size must divide the trajectory's {len(inputs)} samples.")
    if targets.numel() != len(inputs) or query_targets.numel() != len(query_inputs):
        raise InputError("Give one target for each input.")
    if isinstance(inner_lr, Tensor):
        raise InputError("inner_lr must be a number. It can't be learned through this function.")
    weights = _head_weights(head)
    loss: Criterion = SquaredError() if targets.is_floating_point() else CrossEntropy()
    if isinstance(loss, SquaredError) and weights[-1].numel() != 1:
        raise InputError("Float targets need a head with one output. Give classes as integers.")
    features = encoder(torch.cat([inputs, query_inputs])).flatten(1)
    learned, asked = features.split([len(inputs), len(query_inputs)])
    dtype = features.dtype if targets.is_floating_point() else torch.int64
    outputs = head_sgd.predict_after(
        weights,
        learned.reshape(1, -1, batch_size, features.shape[1]),
        targets.reshape(1, -1, batch_size).to(dtype),
        asked[None],
        inner_lr,
        loss,
    )
    return loss.mean(outputs, query_targets.reshape(1, -1).to(dtype))


def _children(module: nn.Module) -> list[nn.Module]:
    """The layers of a plain sequence. Any other module is one layer."""
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        return list(module)
    return [module]


def _head_weights(head: nn.Module) -> list[Tensor]:
    layers = _children(head)
    linear = [m for m in layers[::2] if isinstance(m, nn.Linear) and m.bias is not None]
    relus = [m for m in layers[1::2] if isinstance(m, nn.ReLU)]
    if len(layers) % 2 == 0 or len(linear) + len(relus) < len(layers):
        raise InputError("The head must be nn.Linear layers with biases, and nn.ReLU between them.")
    return [weight[None] for layer in linear for weight in (layer.weight, layer.bias)]


class _Tables(Section):
    online: Online
    evaluation: Evaluation


def evaluate_online(
    encoder: nn.Module,
    *,
    test: ArrayLike | tuple[ArrayLike, ArrayLike],
    validation: ArrayLike | tuple[ArrayLike, ArrayLike],
    online: Mapping[str, Any],
    evaluation: Mapping[str, Any],
    head_widths: Sequence[int] = (),
    seed: int = 0,
) -> xarray.Dataset:
    """Learn streams of the `test` tasks on a copy of `encoder`, with rates chosen on `validation`.

    Each is an array [class, sample, ...], or for regression a pair of inputs [task, sample, ...]
    and targets [task, sample]. `online` and `evaluation` hold the keys of a spec's tables. The
    head is new for each stream. The work runs on the encoder's device.
    """
    import xarray

    encoder = copy.deepcopy(encoder).eval()
    layers = _children(encoder)
    whole = encoder if isinstance(encoder, Encoder) else Encoder(layers)
    like = next(encoder.parameters(), torch.zeros(()))
    tasks = {"test": _as_tasks(test, like), "validation": _as_tasks(validation, like)}
    tables = _validated({"online": dict(online), "evaluation": dict(evaluation)}, whole, tasks)
    problem = ArrayProblem(tasks)
    with torch.no_grad():
        features = whole(problem.training_inputs(1)).shape[1]
    with torch.random.fork_rng([]):
        network = Network(whole, [features, *head_widths, 1]).to(like)
    work = OnlineEvaluation(
        Representation(network, problem), tables.online, tables.evaluation, seed
    )
    while not work.finished:
        work.step()
    described = {name: (results.describe(name), array) for name, array in work.arrays().items()}
    return xarray.Dataset(
        {
            name: (about.dimensions, array, {"long_name": about.long_name, "units": about.units})
            for name, (about, array) in described.items()
        }
    )


def _as_tasks(given: ArrayLike | tuple[ArrayLike, ArrayLike], like: Tensor) -> Tasks:
    parts = given if isinstance(given, tuple) else (given,)
    inputs, *targets = (
        part.detach() if isinstance(part, Tensor) else torch.tensor(np.asarray(part))
        for part in parts
    )
    if inputs.ndim < 3 or [t.shape for t in targets] not in ([], [inputs.shape[:2]]):
        raise InputError("Give inputs as [task, sample, ...], and any targets as [task, sample].")
    if targets and not targets[0].is_floating_point():
        raise InputError(
            "Targets are for regression, as floats. For classes, give only the inputs."
        )
    # Integer inputs, such as tokens, stay as they are.
    inputs = inputs.to(like) if inputs.is_floating_point() else inputs.to(like.device)
    return Tasks(inputs, targets[0].to(like) if targets else None)


def _validated(given: dict[str, Any], encoder: Encoder, tasks: Mapping[str, Tasks]) -> _Tables:
    try:
        tables = _Tables.model_validate(given)
    except ValidationError as error:
        refuse(f"{dotted(m.key)}: {m.message}" for m in explain(error, _Tables, given))
    protocol = tables.evaluation
    problems = [
        f"{dotted(m.key)}: {m.message}" for m in check_protocol(protocol, len(encoder.layers))
    ]
    if protocol.reset != "head":
        problems.append('evaluation.reset: must be "head", because no trained head is given')
    needed = (protocol.learned[-1], protocol.train_samples + protocol.test_samples)
    regression = tasks["test"].targets is not None
    for split, (inputs, targets) in tasks.items():
        if inputs.shape[0] < needed[0] or inputs.shape[1] < needed[1]:
            problems.append(
                f"{split}: has {inputs.shape[0]} tasks of {inputs.shape[1]} samples, and the "
                f"protocol needs {needed[0]} of {needed[1]}"
            )
        if (targets is not None) != regression:
            problems.append("Give targets for both test and validation, or for neither")
    if tables.online.kind == "prototypes" and (regression or protocol.frozen_layers != "encoder"):
        problems.append("online.kind: prototypes need classes and a frozen encoder")
    refuse(problems)
    return tables
