"""Tiny problems and networks for the numerical tests."""

import functools
import io
from typing import NamedTuple

import numpy as np
import torch

from oml_runner.datasets.images import ImageProblem
from oml_runner.engine.evaluation import OnlineEvaluation
from oml_runner.engine.representation import Representation
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.training import Training
from oml_runner.io.arrays import ArraySet
from oml_runner.methods.step import Step
from oml_runner.study.configs import METHODS, RunConfig
from oml_runner.study.spec.axes import merge

SIDE = 6
CLASS_SIZES = [8, 9] * 12
SPLITS = {"train": range(12), "validation": range(12, 15), "test": range(15, 24)}

BASES = {
    "images": {
        "dataset": {"kind": "omniglot", "image_size": SIDE},
        "model": {
            "encoder": [{"kind": "conv", "channels": 3}, {"kind": "linear", "width": 10}],
        },
        "evaluation": {"learned": [2, 4], "train_samples": 4, "test_samples": 3, "reset": "head"},
    },
    "sine": {
        "dataset": {"kind": "sine", "train_functions": 20, "test_functions": 20, "id_scale": 1.0},
        "model": {
            "encoder": [{"kind": "linear", "width": 8}, {"kind": "linear", "width": 10}],
            "init": "torch",
        },
        "evaluation": {
            "learned": [2, 4],
            "train_samples": 6,
            "batch_size": 2,
            "test_samples": 5,
            "reset": "none",
        },
    },
    "waves": {
        "dataset": {"kind": "wave_pairs", "points": 4, "train_functions": 6},
        "model": {"encoder": [{"kind": "linear", "width": 10}], "init": "torch"},
        "evaluation": {"learned": [2, 4], "train_samples": 4, "test_samples": 3, "reset": "none"},
    },
}
# The reference loops of the tests do just this, whatever the defaults are.
PLAIN_PROTOCOL = {"output_init": "random", "draw_samples": False, "widen": {}}
PLAIN_TRAINING = {
    "lr": 1e-4,
    "schedule": "constant",
    "warmup_steps": 0,
    "clip_norm": 0.0,
    "logit_scale": 1.0,
    "reset": "none",
}
EPISODE = ("tasks", "shots", "queries", "inner_lr")
GATE = {"images": [{"kind": "conv", "channels": 2}], "sine": [{"kind": "linear", "width": 4}]}


def image_set():
    """Each class is a random pattern, and each image that pattern under its own noise."""
    rng = np.random.default_rng(0)
    sizes = np.array(CLASS_SIZES)
    patterns = rng.integers(0, 2, (len(sizes), 1, SIDE, SIDE)).repeat(sizes, axis=0)
    images = (patterns * 180 + rng.integers(0, 76, patterns.shape)).astype(np.uint8)
    splits = {name: np.array(classes) for name, classes in SPLITS.items()}
    return ArraySet(images, sizes, splits)


def make_config(base, **tables):
    defaults = {
        "pretrain": {"kind": "oml"},
        "online": {"kind": "sgd"},
        "evaluation": {"streams": 3, "tuning_streams": 2} | PLAIN_PROTOCOL,
    }
    tables = merge(merge(BASES[base], defaults), tables)
    if method := METHODS.built_in.get(tables["pretrain"]["kind"]):
        plain = {key: value for key, value in PLAIN_TRAINING.items() if key in method.model_fields}
        sizes = {
            key: method.model_fields[key].default for key in EPISODE if key in method.model_fields
        }
        tables["pretrain"] = plain | sizes | tables["pretrain"]
    config = RunConfig.model_validate(tables)
    assert not (mistakes := list(config.check())), mistakes
    return config


def make_problem(config, device="cpu"):
    if config.dataset.kind == "omniglot":
        return ImageProblem(config.dataset, image_set(), torch.device(device))
    return config.dataset.build(None, config.seed, torch.device(device))


def make_training(config, device="cpu"):
    problem = make_problem(config, device)
    return Training(
        starting_network(config.model, config.pretrain, problem, config.seed),
        problem,
        config.pretrain,
        config.seed,
    )


def make_step(network, problem, sample, seed=1):
    return Step(network, sample, problem.criterion, network.encoder, seeded(seed))


def finish(work):
    while not work.finished:
        work.step()
    return work


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def through_a_file(state):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


class Blocks(NamedTuple):
    """A stream of classes of one size. Each part is [class, sample, ...]."""

    train_keys: torch.Tensor
    train_targets: torch.Tensor
    test_keys: torch.Tensor
    test_targets: torch.Tensor


def drawn_blocks(problem, split, length, protocol, rng):
    """The split "tuning" is whatever the protocol tunes on."""
    sampling = protocol.sampling(tuning=split == "tuning")
    sides = problem.draw(
        length, sampling if split == "tuning" else sampling._replace(split=split), rng
    )
    return Blocks(*(part.unflatten(0, (length, -1)) for side in sides for part in side[:2]))


def make_evaluation(config, problem=None):
    problem = problem or make_problem(config)
    redraw = functools.partial(starting_network, config.model, config.pretrain, problem)
    representation = Representation(redraw(config.seed), problem, redraw)
    return OnlineEvaluation(representation, config.online, config.evaluation, config.seed)
