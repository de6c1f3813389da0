"""Lee et al.'s sine, rotation and completion against their definitions, and shuffled CIFAR-100."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from oml_runner.datasets.cifar100 import Cifar100
from oml_runner.datasets.omniglot import Omniglot
from oml_runner.datasets.omniglot_completion import OmniglotCompletion
from oml_runner.datasets.omniglot_rotation import OmniglotRotation
from oml_runner.datasets.problem import Sampling
from oml_runner.datasets.wave_pairs import WavePairs
from oml_runner.io.dataset_info import DataPaths
from oml_runner.methods.oml import Oml
from support.images import write_cifar100, write_omniglot
from support.problems import finish, make_config, make_evaluation, make_step, make_training, seeded

CPU, FIVE_SHOTS = torch.device("cpu"), Sampling("test", 5, 5)
EPISODES = Oml(kind="oml", episodes_per_step=2, tasks=3, shots=5, queries=5)


def test_a_pair_of_waves_has_one_frequency_and_one_amplitude():
    problem = WavePairs(kind="wave_pairs", noise=0).build(None, 0, CPU)
    train, test = problem.draw(200, FIVE_SHOTS, np.random.default_rng(0))
    sides = [torch.stack(side[:2]).view(2, 200, 5, 50) for side in (train, test)]
    waves, step = torch.cat(sides, 2).double(), 10 / 49
    # In a sampled wave, the neighbours of a point sum to 2 cos(ω step) times that point.
    middle, around = waves[..., 1:-1], waves[..., :-2] + waves[..., 2:]
    cosine = (middle * around).sum((0, 2, 3)) / middle.square().sum((0, 2, 3)) / 2
    assert_close(around, 2 * cosine[:, None, None] * middle, atol=1e-4, rtol=0)
    frequency = cosine.acos() / (2 * math.pi * step)
    assert 0.1 < frequency.min() < 0.15
    assert 1.05 < frequency.max() < 1.1
    products = (middle.square() - waves[..., :-2] * waves[..., 2:]).mean(3)
    amplitude = (products / (1 - cosine.square())[:, None]).sqrt()
    assert_close(amplitude[0], amplitude[1], atol=1e-3, rtol=0)
    assert 0.499 < amplitude.min() < 0.52
    assert 1.48 < amplitude.max() < 1.501
    unit = waves / amplitude[..., None]
    assert unit.std(2).max() < 1e-3
    assert (unit[0] - unit[1]).square().mean() == pytest.approx(1, abs=0.15)


def test_only_the_input_is_noisy_and_an_episode_queries_its_own_functions():
    clean, noisy = (
        WavePairs(kind="wave_pairs", noise=noise).build(None, 0, CPU).episodes(EPISODES, seeded())
        for noise in (0, 0.1)
    )
    assert (noisy.inputs - clean.inputs).std() == pytest.approx(0.1, abs=0.01)
    assert torch.equal(noisy.targets, clean.targets)
    shapes = torch.nn.functional.normalize(clean.targets).view(2, 2, 3, 5, 50)
    assert shapes.std((1, 3)).max() < 1e-5 < shapes.std((0, 2)).min()


def test_ordinary_training_gives_each_function_outputs_of_its_own():
    training = make_training(make_config("waves", pretrain={"kind": "pretraining"}))
    network, batch = training.network, training.problem.batch(9, seeded())
    own = network(batch.inputs).view(9, 6, 4)[torch.arange(9), batch.functions]
    loss = training.method.loss(make_step(network, training.problem, batch))
    assert_close(loss, (own - batch.targets).square().mean())


def test_a_stream_may_be_far_longer_than_an_episode():
    online = {"kind": "sgd", "lr_candidates": [0.03]}
    config = make_config("waves", online=online, evaluation={"learned": [3, 500], "streams": 1})
    scores = finish(make_evaluation(config)).arrays()
    assert scores["final_task_score"].shape == (1, 500)
    assert scores["test_mse"][-1] == pytest.approx(scores["final_task_score"].mean())


def built(dataset, folder):
    paths = DataPaths(write_omniglot(folder))
    dataset.decode(paths)
    info = dataset.describe(paths, download=False)
    assert info == Omniglot(kind="omniglot", image_size=32).describe(paths, download=False)
    return dataset.build(info.decoded, 0, CPU), dataset.load(info.decoded)[0].inputs


def test_completion_regresses_the_lower_half_from_the_upper(tmp_path):
    problem, images = built(OmniglotCompletion(kind="omniglot_completion"), tmp_path)
    keys, targets, _ = problem.draw(3, FIVE_SHOTS, np.random.default_rng(0))[1]
    joined = torch.cat([problem.raw_inputs(keys), targets.view(-1, 1, 16, 32)], 2)
    assert_close(joined, torch.tensor(images[20 * keys[:, 0] + keys[:, 1]]) / 255 * 2 - 1)


def test_rotation_regresses_the_angle_that_pillow_would_turn_by(tmp_path):
    problem, images = built(OmniglotRotation(kind="omniglot_rotation"), tmp_path)

    def turned(pixels, target):
        degrees = math.degrees(math.atan2(target[1], target[0]))
        image = Image.fromarray(np.array(pixels[0])).rotate(degrees, Image.Resampling.BILINEAR)
        return torch.tensor(np.array(image)) / 255 * 2 - 1

    def differ(first, second):  # The two treat the image's edge in different ways.
        return (first - second)[..., 6:-6, 6:-6].abs().max() > 0.02

    keys, targets, _ = problem.draw(3, FIVE_SHOTS, np.random.default_rng(0))[1]
    assert len(targets.unique(dim=0)) == 15
    for key, found, target in zip(keys, problem.raw_inputs(keys), targets, strict=True):
        assert not differ(found, turned(images[20 * key[0] + key[1]], target))
    batch, training = problem.batch(2, seeded()), images[: 20 * problem.splits["test"][0]]
    for found, target in zip(batch.inputs, batch.targets, strict=True):
        assert not all(differ(found, turned(pixels, target)) for pixels in training)


def test_shuffled_cifar100_keeps_its_splits_apart(tmp_path):
    paths = DataPaths(write_cifar100(tmp_path, images=1))

    def described(**keys):
        return Cifar100(kind="cifar100", official_split=False, **keys).describe(
            paths, download=False
        )

    info = described(class_shuffle=0, train_classes=50)
    names, by_label = info.class_names, described(train_classes=50).class_names
    assert Counter(name for own in names.values() for name in own) == Counter(
        f"{label:02}" for label in range(100)
    )
    assert list(map(len, names.values())) == [50, 10, 40]
    assert by_label["test"] != names["test"] != described(class_shuffle=1).class_names["test"]
    assert described(class_shuffle=0, validation_classes=0).class_names["test"] == names["test"]
    # An encoder that was trained on the first labels has seen some of these test classes.
    seen = described(train_classes=50).samples.seen_in_pretraining(validated=False)
    found = info.samples.found_in(seen, keep_copies=False)
    assert list(map(bool, found)) == [name in by_label["train"] for name in names["test"]]
