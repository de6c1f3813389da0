"""What the samplers return, traced back to the data."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.datasets.images import Jitter
from oml_runner.io.arrays import ArraySet
from oml_runner.nn import transforms
from oml_runner.scenarios.protocol import Evaluation
from support.problems import (
    CLASS_SIZES,
    SPLITS,
    drawn_blocks,
    image_set,
    make_config,
    make_problem,
    seeded,
)


def catalogue():
    """(class, position, symmetry) by pixels, with the symmetries made independently by numpy."""
    data, found = image_set(), {}
    for label, (start, size) in enumerate(
        zip(data.sizes.cumsum() - data.sizes, data.sizes, strict=True)
    ):
        for position in range(size):
            for symmetry in range(8):
                turned = np.rot90(data.inputs[start + position, 0], symmetry % 4)
                pixels = np.fliplr(turned) if symmetry >= 4 else turned
                found[pixels.tobytes()] = (label, position, symmetry)
    return found


CATALOGUE = catalogue()


def identify(inputs):
    return [CATALOGUE[(x * 255).round().byte().numpy().tobytes()] for x in inputs.flatten(0, -3)]


def image_episodes(dataset=None, **method):
    method = {"tasks": 3, "shots": 4, "queries": 2, "remember": 2} | method
    config = make_config("images", pretrain=method, dataset=dataset or {})
    problem = make_problem(config)
    for seed in range(60):
        inputs, targets, _ = problem.episode(config.pretrain, seeded(seed))
        yield identify(inputs), targets.tolist()


def test_an_episode_is_a_correlated_trajectory_then_other_classes_then_unseen_images():
    seen = set()
    for images, targets in image_episodes():
        classes = [label for label, _, _ in images]
        assert classes == targets
        learned = classes[:12:4]
        assert classes[:12] == np.repeat(learned, 4).tolist()
        assert classes[14:] == np.repeat(learned, 2).tolist()
        assert len({*learned, *classes[12:14]}) == 5
        assert len(set(images)) == 20
        seen.update(images)
    assert seen == {(c, p, 0) for c in SPLITS["train"] for p in range(CLASS_SIZES[c])}


@pytest.mark.parametrize("symmetries", [1, 4, 8])
def test_halves_share_no_real_class_and_each_variant_has_one_label(symmetries):
    learn, remember, labelled = set(), set(), set()
    for images, targets in image_episodes({"symmetries": symmetries}, halves=True):
        learn.update(label for label, _, _ in images[:12])
        remember.update(label for label, _, _ in images[12:14])
        labelled.update((c, s, t) for (c, _, s), t in zip(images, targets, strict=True))
    assert (learn, remember) == (set(range(6)), set(range(6, 12)))
    assert {s for _, s, _ in labelled} == set(range(symmetries))
    assert len(labelled) == len({t for *_, t in labelled}) == len({v[:2] for v in labelled})


def test_neighbours_are_consecutive_classes_under_one_symmetry():
    seen = set()
    for images, _ in image_episodes({"symmetries": 4}, tasks=10, neighbours=5, remember=0):
        places = {symmetry * 12 + label for label, _, symmetry in images}
        assert len(places) == 10
        assert sum((place + 1) % 48 not in places for place in places) <= 2
        seen |= places
    assert seen == set(range(48))


def test_a_zero_head_gets_labels_within_the_episode():
    images, targets = next(image_episodes(reset="zero", remember=0))
    assert targets == [0] * 4 + [1] * 4 + [2] * 4 + [0, 0, 1, 1, 2, 2]
    assert len({(image[0], target) for image, target in zip(images, targets, strict=True)}) == 3


def test_images_per_class_binds_episodes_and_batches_alike():
    dataset = {"images_per_class": 6}
    allowed = {(c, p, 0) for c in SPLITS["train"] for p in range(6)}
    assert {image for images, _ in image_episodes(dataset) for image in images} == allowed
    batch = make_problem(make_config("images", dataset=dataset)).batch(2000, seeded())
    assert set(identify(batch.inputs)) == allowed
    assert [label for label, _, _ in identify(batch.inputs)] == batch.targets.tolist()


def image_stream(split, length, seed=0, **protocol):
    config = make_config("images", evaluation={"draw_samples": False} | protocol)
    problem = make_problem(config)
    stream = drawn_blocks(problem, split, length, config.evaluation, np.random.default_rng(seed))
    features = problem.features(lambda images: images, None if protocol.get("draw_samples") else 7)
    features.prepare(stream.test_keys)
    train, test = (
        np.array(identify(features(keys))).reshape(length, -1, 3)
        for keys in (stream.train_keys, stream.test_keys)
    )
    return train, test, stream


def test_a_stream_holds_distinct_test_classes_and_keeps_test_images_apart():
    train, test, stream = image_stream("test", 9)
    assert sorted(train[:, 0, 0]) == list(SPLITS["test"]) != train[:, 0, 0].tolist()
    assert (train[..., 0] == test[:, :1, 0]).all()
    assert (np.sort(train[..., 1]) == [0, 1, 2, 3]).all()
    assert (test[..., 1] == [4, 5, 6]).all()
    assert not train[..., 2].any()
    assert stream.train_targets.tolist() == [[label] * 4 for label in range(9)]
    assert stream.test_targets.tolist() == [[label] * 3 for label in range(9)]


@pytest.mark.parametrize(("length", "symmetries"), [(3, 1), (6, 2), (24, 8)])
def test_validation_streams_add_symmetries_only_as_needed(length, symmetries):
    train, _, _ = image_stream("validation", length)
    variants = {(c, s) for c in SPLITS["validation"] for s in range(symmetries)}
    assert {(label, symmetry) for label, _, symmetry in train[:, 0]} == variants


def test_drawn_samples_are_distinct_and_reach_every_image_of_a_class():
    learned, tested = set(), set()
    for seed in range(40):
        train, test, _ = image_stream("test", 9, seed, draw_samples=True)
        assert (train[..., 0] == test[:, :1, 0]).all()
        assert all(len(set(row)) == 7 for row in np.concatenate([train, test], 1)[..., 1])
        learned.update(map(tuple, train.reshape(-1, 3)))
        tested.update(map(tuple, test.reshape(-1, 3)))
    assert learned == tested == {(c, p, 0) for c in SPLITS["test"] for p in range(CLASS_SIZES[c])}


def test_flips_and_crops_are_those_of_numpy_and_all_occur():
    image = np.arange(1.0, 33).reshape(2, 4, 4)
    images = (
        torch.tensor(image).expand(400, -1, -1, -1).contiguous(memory_format=torch.channels_last)
    )

    def distinct(arrays):
        return Counter(np.ascontiguousarray(array).tobytes() for array in arrays)

    flipped = distinct(transforms.flip(images, seeded()).numpy())
    assert flipped.keys() == distinct([image, image[..., ::-1]]).keys()
    assert min(flipped.values()) > 170
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)])
    crops = [
        padded[:, row : row + 4, column : column + 4] for row in range(3) for column in range(3)
    ]
    assert distinct(transforms.crop(images, 1, seeded()).numpy()).keys() == distinct(crops).keys()


def test_channels_are_normalised_after_augmentation_which_streams_never_get():
    augmented = {"flip": True, "crop_padding": 1}
    plain, normalised = (
        make_problem(make_config("images", dataset=augmented | more))
        for more in ({}, {"mean": [0.5], "std": [0.25]})
    )
    batches = [problem.batch(9, seeded()).inputs for problem in (plain, normalised)]
    assert_close(batches[1], (batches[0] - 0.5) / 0.25)
    unchanged = make_problem(make_config("images")).training_inputs(9)
    assert_close(normalised.training_inputs(9), (unchanged - 0.5) / 0.25)


def test_class_order_and_replacement():
    by_index = image_stream("test", 5, class_order="index")[0][:, 0, 0].tolist()
    assert by_index == sorted(image_stream("test", 5)[0][:, 0, 0])
    assert max(Counter(image_stream("test", 9, replacement=True)[0][:, 0, 0]).values()) > 1


def test_pixel_scale_and_inversion():
    plain = make_problem(make_config("images")).training_inputs(5)
    raw = make_config("images", dataset={"pixel_scale": 255.0, "invert": True})
    assert_close(make_problem(raw).training_inputs(5), (255 - 255 * plain).round())


def test_jitter_moves_each_image_within_its_limits():
    images = torch.zeros(300, 1, 41, 41)
    images[..., 19:22, 29:32] = 1  # 10 pixels right of the centre.

    def centres(**limits):
        moved = transforms.jitter(images, seeded(), **dict(Jitter(**limits)))[:, 0]
        offsets = torch.arange(41.0) - 20
        return [moved.sum(axis) @ offsets / moved.sum((1, 2)) for axis in (1, 2)]

    x, y = centres(shift=0.1)
    for shift in (x - 10, y):
        assert (shift.min().item(), shift.max().item()) == pytest.approx((-4.1, 4.1), abs=0.2)
    x, y = centres(degrees=30.0)
    assert_close(torch.hypot(x, y), torch.full((300,), 10.0), atol=0.1, rtol=0)
    assert torch.atan2(y, x).abs().max().item() == pytest.approx(math.radians(30), abs=0.02)
    x, _ = centres(scale=0.2)
    assert (x.min().item(), x.max().item()) == pytest.approx((10 / 1.2, 10 / 0.8), abs=0.2)


def fitted_function(inputs, targets):
    """The amplitude and phase that explain the points exactly."""
    z = inputs[:, 0].double().numpy()
    basis = np.stack([np.sin(z), np.cos(z)], 1)
    (a, b), residual, *_ = np.linalg.lstsq(basis, targets.double().numpy(), rcond=None)
    assert residual < 1e-9
    return math.hypot(a, b), math.atan2(b, a)


def function_number(problem, split, inputs, targets):
    distance = (problem.functions[split] - torch.tensor(fitted_function(inputs, targets))).norm(
        dim=1
    )
    assert distance.min() < 1e-4
    return distance.argmin().item()


@pytest.mark.parametrize("id_order", ["stream", "shuffled", "constant"])
def test_each_sine_function_of_an_episode_has_its_own_id(id_order):
    dataset = {"id_order": id_order, "id_scale": 3.0}
    config = make_config("sine", dataset=dataset, pretrain={"tasks": 10, "shots": 6, "queries": 2})
    problem = make_problem(config)
    inputs, targets, _ = problem.episode(config.pretrain, seeded())
    ids, functions = [], set()
    for task in range(10):
        rows = [*range(6 * task, 6 * task + 6), 60 + 2 * task, 61 + 2 * task]
        functions.add(function_number(problem, "train", inputs[rows], targets[rows]))
        (one_hot,) = inputs[rows, 1:].unique(dim=0)
        assert sorted(one_hot.tolist()) == [0] * 9 + [3]
        ids.append(one_hot.argmax().item())
    assert len(functions) == 10
    assert len(inputs[:, 0].unique()) == 80
    assert sorted(ids) == ([0] * 10 if id_order == "constant" else list(range(10)))
    assert (ids == sorted(ids)) == (id_order != "shuffled")


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_sine_stream_tests_its_own_functions_on_fresh_points(split):
    config = make_config("sine")
    problem = make_problem(config)
    stream = drawn_blocks(problem, split, 10, config.evaluation, np.random.default_rng(0))
    inputs, targets = torch.cat(stream[::2], 1), torch.cat(stream[1::2], 1)
    assert (
        len({function_number(problem, split, *p) for p in zip(inputs, targets, strict=True)}) == 10
    )
    assert torch.equal(inputs[..., 1:], torch.eye(10)[:, None].expand(10, 11, 10))
    assert len(inputs[..., 0].unique()) == 110


def test_sine_splits_are_disjoint_and_cover_their_ranges():
    dataset = {"train_functions": 400, "test_functions": 500}
    problem = make_problem(make_config("sine", dataset=dataset))
    functions = torch.cat(list(problem.functions.values()))
    assert len(functions.unique(dim=0)) == 1400
    assert functions.amin(0).tolist() == pytest.approx([0.1, 0], abs=0.02)
    assert functions.amax(0).tolist() == pytest.approx([5, math.pi], abs=0.02)
    batch = problem.batch(20_000, seeded())
    assert batch.inputs[:, 0].aminmax() == pytest.approx((-5, 5), abs=0.01)
    own = batch.functions == 17
    assert function_number(problem, "train", batch.inputs[own], batch.targets[own]) == 17
    assert batch.inputs[own, 1:].argmax(1).unique().tolist() == [7]


def numbered_problem(sizes, **options):
    """Two validation classes and then test classes. Each input is its own row number."""
    splits = dict(zip(SPLITS, np.split(np.arange(len(sizes)), [0, 2]), strict=True))
    inputs = torch.arange(float(sum(sizes)))[:, None]
    return ArrayProblem(ArraySet(inputs.numpy(), np.array(sizes), splits, **options), inputs.device)


def positions(*keys):
    return {tuple(key) for part in keys for key in part.reshape(-1, 2).tolist()}


def protocol_of(**keys):
    return Evaluation(**{"train_samples": 5, "test_samples": 2, "draw_samples": True} | keys)


@pytest.mark.parametrize("tune_on", ["held_out_images", "train_images"])
@pytest.mark.parametrize("official", [None, np.array([5, 5, 5, 20, 30])])
def test_no_sample_that_tunes_is_tested_in_any_stream_or_seed(tune_on, official):
    sizes, protocol = [7, 7, 7, 30, 41], protocol_of(tune_on=tune_on)
    tuned, learned, tested = set(), set(), set()
    for seed in range(80):
        problem, rng = numbered_problem(sizes, training_sizes=official), np.random.default_rng(seed)
        tuning = drawn_blocks(problem, "tuning", 3, protocol, rng)
        scored = tuning.test_keys if tune_on == "held_out_images" else tuning.train_keys
        assert len(positions(tuning.train_keys, scored)) == 15
        tuned |= positions(tuning.train_keys, scored)
        reported = drawn_blocks(problem, "test", 3, protocol, rng)
        learned |= positions(reported.train_keys)
        tested |= positions(reported.test_keys)
    assert tuned == learned
    assert not tuned & tested
    assert len(tuned | tested) == 78
    at_the_end = {(4, position) for position in range(30, 41)}
    assert (at_the_end <= tested) == (official is not None)


@pytest.mark.parametrize("draw", [False, True])
@pytest.mark.parametrize("split", ["validation", "test"])
def test_an_official_split_stays_whole(draw, split):
    problem = numbered_problem([100] * 4, training_sizes=np.array([70] * 4))
    features = problem.features(lambda inputs: inputs, None if draw else 7)
    learned, tested = set(), set()
    for seed in range(100):
        rng = np.random.default_rng(seed)
        stream = drawn_blocks(problem, split, 2, protocol_of(draw_samples=draw), rng)
        features.prepare(stream.test_keys)
        learned.update((features(stream.train_keys) % 100).flatten().tolist())
        tested.update((features(stream.test_keys) % 100).flatten().tolist())
    assert learned == set(range(70 if draw else 5))
    assert tested == set(range(70, 100 if draw else 72))


def test_a_huge_class_is_encoded_only_in_part_and_always_in_the_same_batches():
    problem, encoded = numbered_problem([7, 7, 7, 20_000]), []

    def encode(inputs):
        encoded.append(len(inputs))
        return torch.cat([inputs, inputs.mean().expand_as(inputs)], 1)

    def features_of(*seeds):
        features = problem.features(encode, None)
        assert features.table_bytes < 1.01 * 20_021 * encode(torch.zeros(1, 1)).nbytes
        for seed in seeds:
            stream = drawn_blocks(problem, "test", 2, protocol_of(), np.random.default_rng(seed))
            features.prepare(stream.test_keys)
            found = features(stream.train_keys)
            assert_close(
                found[..., :1], problem.inputs(*stream.train_keys.view(-1, 2).T).view(2, 5, 1)
            )
        return found

    alone = features_of(0)
    assert sum(encoded) < 300
    assert torch.equal(alone, features_of(*range(50, -1, -1)))
