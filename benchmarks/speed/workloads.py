"""The networks and episodes that are timed. The images are noise in Omniglot's shape."""

import functools

import numpy as np

from oml_runner.datasets.images import ImageProblem
from oml_runner.engine.starting_network import starting_network
from oml_runner.engine.training import Training
from oml_runner.io.arrays import ArraySet
from oml_runner.study.configs import RunConfig
from oml_runner.study.spec.axes import merge


def convolutions(channels, strides, **options):
    return [{"kind": "conv", "channels": channels, "stride": s, **options} for s in strides]


def linear(*widths, **options):
    return [{"kind": "linear", "width": width, **options} for width in widths]


# A workload states its settings, so that figures stay comparable when a default changes.
STATED = {
    "pretrain": {
        "kind": "oml",
        "lr": 1e-4,
        "schedule": "constant",
        "warmup_steps": 0,
        "clip_norm": 0.0,
        "logit_scale": 1.0,
        "inner_lr": 0.03,
        "reset": "none",
        "tasks": 3,
        "shots": 5,
        "queries": 5,
    },
    "online": {"kind": "sgd"},
    "evaluation": {
        "output_init": "random",
        "reset": "head",
        "draw_samples": False,
        "keep_copies": True,
        "widen": {},
    },
}
# 15 inner steps and 20 query images.
PAPER = {
    "dataset": {"kind": "omniglot", "image_size": 84},
    "model": {"encoder": convolutions(256, [2, 1, 2, 1, 2, 2]), "outputs": 1000},
    "pretrain": {"remember": 5, "halves": True, "reset": "rows"},
}
SMALL = merge(
    PAPER, {"dataset": {"image_size": 28}, "model": {"encoder": convolutions(64, [1, 2, 2])}}
)
SINE = {
    "dataset": {"kind": "sine", "id_scale": 1.0},
    "model": {"encoder": linear(*[300] * 5), "init": "torch"},
    "pretrain": {
        "tasks": 10,
        "shots": 1280,
        "inner_batch_size": 32,
        "queries": 32,
        "inner_lr": 0.003,
    },
    "evaluation": {"reset": "none"},
}
# Lee et al.'s 20 tasks of 5 shots. Batch normalisation would tie a step's episodes together.
WAVES = {
    "dataset": {"kind": "wave_pairs"},
    "model": {"encoder": linear(64, 64, 64), "head_widths": [64]},
    "pretrain": {"tasks": 20},
}
PAPER_MLP = merge(PAPER, {"model": {"head_widths": [1024]}})
SINE_MLP = merge(SINE, {"model": {"encoder": linear(*[300] * 5, 900), "head_widths": [300, 300]}})
# 256 centred features of unit length, and a head that starts at zero.
LONG = merge(
    SMALL,
    {
        "dataset": {"symmetries": 8},
        "model": {
            "encoder": convolutions(64, [1, 2, 2], norm="batch")
            + linear(256, norm="standardise", activation="none"),
            "outputs": "classes",
            "unit_length": True,
        },
        "pretrain": {
            "tasks": 128,
            "shots": 1,
            "queries": 1,
            "remember": 0,
            "halves": False,
            "inner_lr": 0.1,
            "reset": "zero",
        },
    },
)


@functools.cache
def _images(side):
    rng, sizes = np.random.default_rng(0), np.full(964 + 659, 20)
    patterns = rng.integers(0, 128, (len(sizes), 1, side, side), dtype=np.uint8).repeat(20, axis=0)
    patterns += rng.integers(0, 128, patterns.shape, dtype=np.uint8)
    bounds = {"train": (0, 807), "validation": (807, 964), "test": (964, 1623)}
    splits = {name: np.arange(*bound) for name, bound in bounds.items()}
    return ArraySet(patterns, sizes, splits)


def configure(workload, **tables):
    return RunConfig.model_validate(merge(merge(STATED, workload), tables))


def start(config, device):
    """The untrained network, and the problem."""
    dataset = config.dataset
    if dataset.has_classes:
        problem = ImageProblem(dataset, _images(dataset.image_size), device)
    else:
        problem = dataset.build(None, config.seed, device)
    return starting_network(config.model, config.pretrain, problem, config.seed), problem


def start_training(config, device):
    return Training(*start(config, device), config.pretrain, config.seed)
