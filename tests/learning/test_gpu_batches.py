"""Batches grow with a GPU's memory. A CPU that claims a card's capacity stands in for one."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from oml_runner.datasets.images import ImageProblem
from oml_runner.engine import forecast, representation
from oml_runner.engine.batching import StreamBatch
from oml_runner.engine.representation import Representation
from oml_runner.engine.rollout import Rollout
from oml_runner.engine.scoring import Scorer
from oml_runner.io.arrays import ArraySet
from oml_runner.nn import devices
from oml_runner.nn.budget import MemoryBudget
from support.kinds import online_config
from support.problems import SIDE, make_config, make_training

GIB = 1024**3
CPU = torch.device("cpu")
SIZES = np.array([20, 45, 7] * 30)
SPLITS = {name: np.arange(n, 90, 5) for n, name in enumerate(("train", "validation", "test"))}


@pytest.fixture
def claim(monkeypatch):
    def claim(gib, free=None):
        monkeypatch.setattr(devices, "capacity", lambda _: gib and gib * GIB, raising=False)
        monkeypatch.setattr(devices, "free_memory", lambda _: gib and (free or gib) * GIB)

    return claim


def problem():
    images = np.random.default_rng(0).integers(0, 256, (SIZES.sum(), 1, SIDE, SIDE), np.uint8)
    data = ArraySet(images, SIZES, SPLITS)
    return ImageProblem(make_config("images").dataset, data, CPU)


def keys_of(classes, symmetry=0):
    return torch.tensor([[8 * n + symmetry, p] for n in classes for p in range(SIZES[n])])


class Passes(nn.Module):
    """Notes each batch's size. Beside each input, it gives the sum of that one's batch."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def forward(self, inputs):
        self.sizes.append(len(inputs))
        return torch.cat([inputs.flatten(1), inputs.sum().expand(len(inputs), 1)], 1)


@pytest.mark.parametrize(("gib", "scale"), [(None, 1), (1, 1), (15, 4), (79, 32), (280, 32)])
def test_one_pass_of_the_encoder_grows_with_the_card(gib, scale, claim):
    claim(gib)
    representation._in_pieces(passes := Passes(), torch.empty(1000, 3, 84, 84, device="meta"))
    assert passes.sizes[0] == scale * 2**18 // (3 * 84 * 84)


@pytest.mark.parametrize("gib", [None, 8, 80])
def test_a_samples_features_are_its_own_whatever_was_asked_for_before(gib, claim):
    claim(gib)
    images = problem()
    wanted = [keys_of(SPLITS["test"][3:5]), keys_of(SPLITS["validation"][-2:], symmetry=5)]

    def features(earlier):
        table, found = images.features(Passes(), None), []
        for keys in (*earlier, *wanted):
            table.prepare(keys[keys[:, 1] == 0])
            found.append(table(keys))
        return torch.cat(found[-2:])

    alone = features([])
    assert torch.equal(alone, features([keys_of([n]) for n in SPLITS["test"][::-2]]))
    assert torch.equal(alone[:, :-1], images.inputs(*torch.cat(wanted).T).flatten(1))


def test_a_gpu_encodes_many_classes_at_once_and_before_the_stream(claim):
    def sizes(gib):
        claim(gib)
        table = problem().features(passes := Passes(), None)
        table.prepare((keys := keys_of(SPLITS["test"]))[keys[:, 1] == 0])
        return passes.sizes[1:]

    assert sizes(None) == SIZES[SPLITS["test"]].clip(max=32).tolist()
    assert sizes(8) == [128, 128, 128, 48]


@pytest.mark.parametrize("gib", [None, 8])
def test_the_forecast_charges_a_class_its_share_of_a_block(gib, claim):
    claim(gib)
    config = online_config("images", "sgd", 2)
    start = make_training(config)
    passes = []
    start.network.encoder.register_forward_pre_hook(lambda _, given: passes.append(len(given[0])))

    def images_encoded(work):
        passes.clear()
        work()
        return sum(passes)

    expected = 7 * start.problem.streamed_classes(2, {"test": 3, "validation": 2})
    network = Representation(start.network, start.problem)
    found = forecast.encoding_cost(network, config.evaluation, images_encoded)
    assert found == pytest.approx(expected)


def test_a_backbone_makes_few_files_on_a_gpu_and_shares_none_with_a_cpu(claim):
    def names(gib):
        claim(gib)
        images, files = problem(), {}
        images.encode_once(nn.Flatten(), lambda name, make: files.setdefault(name, make()))
        assert_close(images.training_inputs(300), problem().training_inputs(300).flatten(1))
        return set(files)

    on_cpu, on_gpu = names(None), names(80)
    assert len(on_cpu) > 30
    assert len(on_gpu) == 4
    assert on_cpu.isdisjoint(on_gpu | names(1))


def test_scoring_takes_more_samples_at_once_on_a_gpu(claim):
    def at_once(gib):
        claim(gib)
        config = online_config("images", "prototypes", 2)
        start = make_training(config)
        network = Representation(start.network, start.problem)
        batch = StreamBatch(tuning=False, length=2, counts=[2], streams=[0], candidates=[0])
        rollout = Rollout(network, config.online, config.evaluation, 0, batch, [{}])
        rollout.step()
        return Scorer(
            rollout._copies, rollout._samples, rollout._predict, True, True
        )._samples_at_once("test", 1000)

    assert at_once(80) == pytest.approx(32 * at_once(None), rel=0.01)


def test_the_copies_in_a_batch_dont_depend_on_what_is_free(claim):
    def copies(free):
        claim(80, free)
        return MemoryBudget(CPU, 1, 1, None, 1, 1).copies_of(2**24)

    assert copies(79) == copies(50) == 40
