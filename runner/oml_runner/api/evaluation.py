"""The online evaluation for your own encoder and arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError
from torch import Tensor, nn

from oml_runner.api.given import as_spec_value, as_tensor, blaming
from oml_runner.api.own_encoder import accepted_type, as_encoder, check_cut
from oml_runner.core.errors import InputError
from oml_runner.core.kind import Facts
from oml_runner.core.mistakes import refuse
from oml_runner.core.seeds import seeded_globals
from oml_runner.core.settings import Count, Settings
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.io.arrays import ArraySet
from oml_runner.io.toml_file import dotted
from oml_runner.learners import AnyLearner
from oml_runner.learners.user_module import ModuleLearner
from oml_runner.metrics import with_metrics_as_tables
from oml_runner.nn import devices
from oml_runner.nn.independence import PROBE_SAMPLES
from oml_runner.nn.network import Encoder, Network
from oml_runner.scenarios.protocol import Evaluation, StreamSupply
from oml_runner.study.spec.explaining import explain
from oml_runner.study.storage import results

if TYPE_CHECKING:
    import xarray


class _Arrays(NamedTuple):
    inputs: Tensor
    """[class or function, sample, ...]"""
    targets: Tensor | None
    """[function, sample] or [function, sample, output]. None for classes."""


class _Tables(Settings):
    online: AnyLearner
    evaluation: Evaluation
    head_widths: list[Count]
    seed: int


def evaluate_online(
    encoder: nn.Module,
    *,
    test: ArrayLike | tuple[ArrayLike, ArrayLike],
    validation: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
    online: Mapping[str, Any],
    evaluation: Mapping[str, Any],
    head_widths: Sequence[int] = (),
    seed: int = 0,
    graphs: bool = True,
) -> xarray.Dataset:
    """Learn streams of the `test` data on a copy of `encoder`, with rates chosen on `validation`.

    Each is an array [class, sample, ...], or for regression a pair of inputs and targets that lead
    with [function, sample]. `online` and `evaluation` hold the keys of a spec's tables. The
    head is new for each stream. Without `validation`, rates are chosen on held-out training
    samples. The work runs on the encoder's device, with CUDA graphs unless `graphs` is false.
    """
    import xarray

    # Whatever mode the caller is in, learners need gradients and tensors of one type.
    with torch.inference_mode(False), seeded_globals(as_spec_value(seed)):
        whole, like = as_encoder(encoder)
        data = {"test": _as_arrays(test, "test", like)}
        if validation is not None:
            data["validation"] = _as_arrays(validation, "validation", like)
        given = {
            "online": online,
            "evaluation": evaluation,
            "head_widths": head_widths,
            "seed": seed,
        }
        tables = _validated(with_metrics_as_tables(as_spec_value(given)), whole, data)
        with (
            devices.borrowed(like.device, graphs=graphs),
            torch.autocast(like.device.type, enabled=False),
        ):
            work = _evaluate(whole, like, data, tables)
    described = {name: (results.describe(name), array) for name, array in work.arrays().items()}
    return xarray.Dataset(
        {
            name: (about.dimensions, array, {"long_name": about.long_name, "units": about.units})
            for name, (about, array) in described.items()
        }
    )


def _evaluate(
    encoder: Encoder, like: Tensor, data: Mapping[str, _Arrays], tables: _Tables
) -> OnlineEvaluation:
    protocol = tables.evaluation
    dtype = accepted_type(encoder, data["test"].inputs[0, :PROBE_SAMPLES], like)
    data = {name: t._replace(inputs=t.inputs.to(like.device, dtype)) for name, t in data.items()}
    problem = _as_problem(data, protocol, encoder.seen)
    samples = problem.training_inputs(PROBE_SAMPLES)
    if isinstance(protocol.frozen_layers, int):
        check_cut(encoder, protocol.frozen_layers, samples)
    for weight in encoder.parameters():
        weight.requires_grad_(weight.is_floating_point())  # Here frozen_layers alone decides.
    with torch.no_grad():
        features = encoder(samples).shape[1]
    classes = problem.has_classes
    outputs = protocol.stream_outputs(protocol.learned[-1], problem.target_size)
    facts = Facts(samples.shape[1:], features, outputs, classes, batch_size=protocol.batch_size)
    network = Network(encoder, [features, *tables.head_widths, 1], seed=tables.seed).to(like)
    learner, representation = tables.online, Representation(network, problem)

    def learning_layers() -> tuple[nn.Module, Tensor]:
        head = representation.starting_head(protocol, outputs, torch.Generator())
        start = [*representation.learning_weights(protocol), *head]
        example = representation.frozen(protocol)(samples)[0]
        return representation.trainable_copy(protocol, outputs, start), example

    mistakes = list(learner.check_untrained(facts))
    if isinstance(learner, ModuleLearner) and learner.trains_itself:
        mistakes += learner.check_network(facts, network, learning_layers)
    refuse(mistake.message for mistake in mistakes)
    work = OnlineEvaluation(representation, learner, protocol, tables.seed)
    with blaming("the encoder or the learner fails on a stream"):
        while not work.finished:
            work.step()
    return work


def _as_problem(
    data: Mapping[str, _Arrays], protocol: Evaluation, seen: Sequence[str]
) -> ArrayProblem:
    samples = None if protocol.draw_samples else protocol.samples_per_class

    def joined(parts: list[Tensor]) -> NDArray[Any]:
        return torch.cat([part[:, :samples].flatten(0, 1) for part in parts]).cpu().numpy()

    inputs = joined([split.inputs for split in data.values()])
    targets = [split.targets for split in data.values() if split.targets is not None]
    sizes = np.array([len(row[:samples]) for split in data.values() for row in split.inputs])
    test, validation = np.split(np.arange(len(sizes)), [len(data["test"].inputs)])
    splits = {"train": test[:0], "validation": validation, "test": test}
    arrays = ArraySet(inputs, sizes, splits, targets=joined(targets) if targets else None)
    used = splits if protocol.tune_on == "validation" else splits | {"validation": test[:0]}
    known = arrays._replace(splits=used).samples()
    if refusal := known.refusal(test.tolist(), keep_copies=protocol.keep_copies):
        raise InputError(f"test: {refusal}.")
    if count := sum(map(len, known.found_in(seen, keep_copies=protocol.keep_copies))):
        raise InputError(f"test: the encoder was trained on {count:,} of these samples.")
    return ArrayProblem(arrays, data["test"].inputs.device, samples=known)


def _as_arrays(given: ArrayLike | tuple[ArrayLike, ArrayLike], name: str, like: Tensor) -> _Arrays:
    parts = given if isinstance(given, tuple) else (given,)
    inputs, *targets = (as_tensor(part, name).detach() for part in parts)
    leading = [t.shape[:2] if t.numel() else None for t in targets]
    if inputs.ndim < 3 or leading not in ([], [inputs.shape[:2]]):
        raise InputError(
            "Give inputs as [class, sample, ...], any targets as [function, sample] or "
            "[function, sample, output]."
        )
    targets = [t.reshape(*t.shape[:2], -1).squeeze(2) for t in targets]
    if targets and not targets[0].is_floating_point():
        raise InputError(
            "Targets are for regression, as floats. For classes, give only the inputs."
        )
    arrays = [part.to(like) if part.is_floating_point() else part for part in (inputs, *targets)]
    for array in arrays:
        if len(spoilt := (~array.isfinite()).nonzero()):
            row, sample = spoilt[0, :2].tolist()
            raise InputError(f"{name}: sample {sample} of row {row} is NaN or infinite.")
    return _Arrays(arrays[0], arrays[1] if targets else None)


def _validated(given: dict[str, Any], encoder: Encoder, data: Mapping[str, _Arrays]) -> _Tables:
    try:
        tables = _Tables.model_validate(given)
    except ValidationError as error:
        refuse(f"{dotted(m.key)}: {m.message}" for m in explain(error, _Tables, given))
    protocol = tables.evaluation.with_defaults(reset="head", widen=tables.online.default_widening())
    classes, samples, *shape = data["test"].inputs.shape
    validation = len(data["validation"].inputs) if "validation" in data else 0
    supply = StreamSupply([samples] * classes, (), validation, not validation, tuple(shape))
    frozen = protocol.frozen_layers
    learning = () if frozen == "encoder" else encoder.layers[frozen:].modules()
    normalises = protocol.batch_size > 1 and any("BatchNorm" in type(m).__name__ for m in learning)
    protocol = protocol.with_defaults(training_mode=tables.online.trains_itself or normalises)
    protocol = protocol.resolved().fitted_to(supply)
    facts = Facts(tuple(shape), 0, 0, has_classes=data["test"].targets is None)
    mistakes = [
        *protocol.check(len(encoder.layers)),
        *protocol.check_against(supply),
        *(protocol.scenario.check(facts) or ()),
        *(mistake for metric in protocol.metrics for mistake in metric.check(facts)),
        *tables.online.check_protocol(protocol),
    ]
    problems = [f"{dotted(mistake.key)}: {mistake.message}" for mistake in mistakes]
    if len(shapes := {tuple(split.inputs.shape[2:]) for split in data.values()}) > 1:
        problems.append(f"test and validation have samples of other shapes: {sorted(shapes)}")
    if len({s.targets.shape[2:] for s in data.values() if s.targets is not None}) > 1:
        problems.append("test and validation have targets of other sizes")
    if protocol.reset != "head":
        problems.append('evaluation.reset: must be "head", because no trained head is given')
    if protocol.dataset:
        problems.append("evaluation.dataset: the streams come from the arrays that are given")
    if protocol.augment:
        problems.append("evaluation.augment: arrays have no augmentation")
    if not protocol.tuning_streams and (len(tables.online.candidates()) > 1 or protocol.widen):
        problems.append("evaluation.tuning_streams: must be 1 or more, to choose a candidate")
    if protocol.tune_on == "validation" and not validation:
        problems.append("evaluation.tune_on: there are no validation arrays")
    amounts = protocol.train_samples, protocol.test_samples
    needed = protocol.classes_at(protocol.learned[-1]), sum(1 if n == "all" else n for n in amounts)
    regression = data["test"].targets is not None
    for split, (inputs, targets) in data.items():
        is_drawn = split == "test" or protocol.tune_on == "validation"
        if is_drawn and (inputs.shape[0] < needed[0] or inputs.shape[1] < needed[1]):
            problems.append(
                f"{split}: has {inputs.shape[0]} rows of {inputs.shape[1]} samples, and the "
                f"protocol needs {needed[0]} of {needed[1]}"
            )
        if (targets is not None) != regression:
            problems.append("Give targets for both test and validation, or for neither")
    learner, all_frozen = tables.online, ("encoder", len(encoder.layers))
    if regression and learner.needs_classes:
        problems.append(f"online.kind: {learner.title} needs classes")
    if not learner.adapts_encoder and protocol.frozen_layers not in all_frozen:
        problems.append(f"online.kind: {learner.title} needs a frozen encoder")
    refuse(problems)
    return tables.model_copy(update={"evaluation": protocol})
