"""Describe to a learner the copies of itself that a rollout runs."""

import sys
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from oml_runner.core.seeds import SeedKey, seeded_globals, torch_generator
from oml_runner.engine.representation import Representation
from oml_runner.learners.base import Learner
from oml_runner.nn.budget import MemoryBudget
from oml_runner.nn.copies import Copies
from oml_runner.scenarios.protocol import Evaluation


def copies_for(
    learner: Learner,
    candidates: list[dict[str, float]],
    streams: Mapping[SeedKey, Representation],
    protocol: Evaluation,
    length: int,
    step_samples: int,
    example: Tensor,
) -> Copies:
    """Describe the copies. `streams` maps each stream's name to its starting network."""
    first_name, first = next(iter(streams.items()))
    network, problem = first.network, first.problem
    outputs = protocol.stream_outputs(length, problem.target_size)

    def weights_of(name: SeedKey) -> list[Tensor]:
        head = streams[name].starting_head(protocol, outputs, torch_generator(*name, "head"))
        return [*streams[name].learning_weights(protocol), *head]

    def starting_weights() -> list[Tensor]:
        starts = list(map(weights_of, streams)) * len(candidates)
        return [torch.stack(copies).contiguous() for copies in zip(*starts, strict=True)]

    def trainable_network() -> nn.Module:
        return first.trainable_copy(protocol, outputs, weights_of(first_name))

    prior = trained = network.prior_for(learner.code_identity)
    if trained is None:
        with seeded_globals(*network.prior_seed_key):
            prior = learner.build_prior(network.widths[0], outputs)
    return Copies(
        candidates=candidates,
        streams=list(streams),
        features=network.widths[0],
        outputs=outputs,
        batch_size=step_samples,
        criterion=first.criterion(protocol),
        device=problem.device,
        dtype=first.dtype,
        layers=first.online_layers(protocol, outputs),
        starting_weights=starting_weights,
        example=example,
        network=trainable_network,
        training_mode=protocol.training_mode,
        prior=None if prior is None else prior.to(problem.device).eval(),
        trained_from=None if trained is None else network.prior_seed_key,
    )


def copies_at_once(
    learner: Learner,
    representation: Representation,
    protocol: Evaluation,
    length: int,
    candidates: int,
) -> int:
    problem, network = representation.problem, representation.network
    outputs = protocol.stream_outputs(length, problem.target_size)
    widths = [*network.widths[:-1], outputs]
    weights = sum(weight.numel() for weight in representation.learning_weights(protocol))
    weights += sum((inputs + 1) * units for inputs, units in pairwise(widths))
    layers = representation.online_layers(protocol, outputs)
    budget = MemoryBudget(problem.device, widths[0], outputs, layers, weights, candidates)
    # Copies share a gate and a prior, so streams that each draw their own must run apart.
    has_prior = type(learner).build_prior is not Learner.build_prior
    is_apart = protocol.reset == "network" and (has_prior or network.encoder.gate is not None)
    return min(learner.copies_at_once(budget), candidates if is_apart else sys.maxsize)
