"""No stream is tested on a sample that pretraining, tuning or the stream itself has seen."""

import numpy as np
import pytest
import torch

from oml_runner import InputError, evaluate_online
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.io.arrays import ArraySet
from oml_runner.scenarios.protocol import Evaluation
from support.problems import drawn_blocks

SPEC = """
model.encoder = [{ kind = "linear", width = 4 }]
evaluation = { learned = [2], train_samples = 2, test_samples = 1, streams = 1, tuning_streams = 1 }
online.means.kind = "prototypes"

[dataset]
kind = "npz"
file = "shapes.npz"
image_size = 4
train = [0, 1]
validation = [2, 3]
test = [4, 5]

[pretrain.first]
kind = "pretraining"
steps = 1
"""
UNTRAINED = SPEC.replace('"pretraining"\nsteps = 1', '"scratch"')
IMAGES = np.random.default_rng(0).integers(256, size=(8, 20, 4, 4), dtype="u1")


def save(project, images=IMAGES, name="shapes"):
    labels = np.arange(8).repeat(20)
    np.savez(project.folder / f"{name}.npz", images=images.reshape(-1, 4, 4), labels=labels)


@pytest.fixture
def shapes(project):
    project.text = SPEC
    project.folder.mkdir(parents=True, exist_ok=True)
    save(project)
    return project


def other(file="shapes", train="[6, 7]", test="[0, 1]"):
    splits = f"train={train}, validation=[2, 3], test={test}"
    return f"{{kind='npz', file='{file}.npz', image_size=4, {splits}}}"


def test_another_data_set_may_not_test_on_what_pretraining_saw(shapes):
    save(shapes, IMAGES[::-1], "renamed")
    assert shapes.plan(f"evaluation.dataset={other(train='[0]', test='[6, 7]')}").units
    for dataset in (other(), other("renamed", "[0]", "[5, 7]")):
        with pytest.raises(InputError, match=r"evaluation\.dataset: the arm first saw [24]0 of"):
            shapes.plan(f"evaluation.dataset={dataset}")
    shapes.name, shapes.text = "untrained", UNTRAINED
    assert shapes.plan(f"evaluation.dataset={other()}").units


def test_validation_during_pretraining_counts_as_seeing(shapes):
    dataset = "{kind='npz', file='shapes.npz', image_size=4, train=[0], validation=[4, 5]}"
    streams = [f"evaluation.dataset={dataset}", "evaluation.dataset.test=[2, 3]"]
    assert shapes.plan(*streams).units
    with pytest.raises(InputError, match="the arm first saw 40"):
        shapes.plan(*streams, "pretrain.first.validation={every=1, learned=2}")


def test_a_chain_of_starts_is_followed_to_its_end(shapes):
    second = "pretrain.second={kind='scratch', start_from='first'}"
    third = f"pretrain.third={{kind='scratch', start_from='second', dataset={other()}}}"
    with pytest.raises(InputError, match=r"third\.start_from: the arm first saw 40"):
        shapes.plan(second, third)
    assert shapes.plan(second, third, "pretrain.third.dataset.test=[4, 5]").units


def test_a_runs_weights_say_what_they_saw(shapes):
    assert shapes.work() == [0]
    weights = shapes.store.weights(shapes.ids()[0])
    (shapes.folder / "start.pt").write_bytes(weights.read_bytes())
    shapes.name, shapes.text = "untrained", UNTRAINED + 'start_from = "start.pt"'
    assert shapes.plan().units
    with pytest.raises(InputError, match=r"start\.pt saw 40 of the test samples"):
        shapes.plan(f"dataset={other()}")


def test_weights_remember_their_whole_chain_when_the_data_has_moved(shapes):
    second = "pretrain.second={kind='scratch', start_from='first'}"
    assert not any(shapes.work(second))
    shapes.store.weights(shapes.plan(second).units[1].pretraining.id).rename(shapes.folder / "a.pt")
    (shapes.folder / "shapes.npz").rename(shapes.folder / "moved.npz")
    shapes.name, shapes.text = "untrained", UNTRAINED + 'start_from = "a.pt"'
    with pytest.raises(InputError, match=r"a\.pt saw 40"):
        shapes.plan(f"dataset={other('moved')}")


def test_weights_of_format_1_are_checked_by_the_data_that_they_name(shapes):
    assert shapes.work() == [0]
    stored = torch.load(shapes.store.weights(shapes.ids()[0]))
    del stored["seen"]
    torch.save(stored | {"format_version": 1}, shapes.folder / "a.pt")
    shapes.name, shapes.text = "untrained", UNTRAINED + 'start_from = "a.pt"'
    with pytest.raises(InputError, match=r"a\.pt saw 40"):
        shapes.plan(f"dataset={other()}")


def test_own_arrays_may_repeat_by_name_unless_a_whole_class_does(project):
    project.text = 'dataset.kind = "bits.py:bits"' + UNTRAINED.partition("[dataset]")[0]
    project.text += "[pretrain.first]\nkind = 'scratch'"
    project.spec.with_name("bits.py").write_text(
        "import numpy as np\n"
        "def bits(seed=2):\n"
        "    def split(seed, first):\n"
        "        inputs = np.random.default_rng(seed).random((40, 3)) < 0.5\n"
        "        return inputs, first + np.arange(40) % 2\n"
        "    return {'train': split(0, 0), 'validation': split(1, 2), 'test': split(seed, 4)}\n"
    )
    with pytest.raises(InputError, match=r"40 of the 40 .* evaluation\.keep_copies = true"):
        project.plan()
    assert project.work("evaluation.keep_copies=true") == [0]
    with pytest.raises(InputError, match="aren't unseen"):
        project.plan("evaluation.keep_copies=true", "dataset.seed=0")


def test_only_a_copy_that_is_left_out_is_in_the_evaluations_id(shapes):
    def streams_fingerprint(*copy, keep="false"):
        images = IMAGES.copy()
        images[copy] = IMAGES[0, 0]
        save(shapes, images)
        return shapes.plan(f"evaluation.keep_copies={keep}").units[0].evaluations[0].fingerprint

    assert streams_fingerprint(1, 0) is streams_fingerprint(6, 0) is None
    assert streams_fingerprint(4, 0) is not None
    assert streams_fingerprint(4, 0, keep="true") is None


@pytest.mark.parametrize("tune_on", ["validation", "held_out_images"])
@pytest.mark.parametrize("official", [False, True])
@pytest.mark.parametrize("draw", [False, True])
@pytest.mark.parametrize("size", [8, 12])
def test_a_few_copies_never_test(size, draw, official, tune_on):
    inputs, sizes = torch.arange(3.0 * size).view(3, size), np.full(3, size)
    inputs[2, 6], inputs[2, 7] = inputs[0, 0], inputs[2, 1]
    splits = {name: np.array([n]) for n, name in enumerate(("train", "validation", "test"))}
    arrays = ArraySet(inputs.view(-1, 1).numpy(), sizes, splits)
    samples = arrays.samples()
    assert samples.copies == [[1, 6, 7]]
    parts = np.full(3, 5) if official else None
    problem = ArrayProblem(arrays._replace(training_sizes=parts), inputs.device, samples=samples)
    protocol = Evaluation(train_samples=5, test_samples=3, draw_samples=draw, tune_on=tune_on)
    features = problem.features(lambda inputs: inputs, None if draw else 8)

    def values(*keys):
        features.prepare(keys[0])
        return {value for part in keys for value in features(part).flatten().tolist()}

    seen, tested = set(inputs[:2].flatten().tolist()), set()
    for rng in map(np.random.default_rng, range(20)):
        stream, tuning = (
            drawn_blocks(problem, "test", 1, protocol, rng),
            drawn_blocks(problem, "tuning", 1, protocol, rng),
        )
        assert (stream.train_keys.shape[1], stream.test_keys.shape[1]) == (5, 3)
        assert not values(stream.test_keys) & values(stream.train_keys)
        seen |= values(tuning.train_keys, tuning.test_keys)
        tested |= values(stream.test_keys)
    assert not seen & tested


def evaluate(test, validation, **keys):
    protocol = {"learned": [2], "train_samples": 4, "test_samples": 2, "streams": 1} | keys
    online = {"kind": "ridge"}
    encoder = torch.nn.Identity()
    return evaluate_online(
        encoder, test=test, validation=validation, online=online, evaluation=protocol
    )


def test_the_api_tunes_on_test_samples_only_by_name():
    data = np.random.default_rng(0).random((3, 6, 2))
    for tasks in (data, (data, data.sum(2))):
        with pytest.raises(InputError, match="18 of the 18 test samples also occur"):
            evaluate(tasks, tasks)
    assert evaluate(data, data, tune_on="test_images").test_accuracy.notnull().all()
    with pytest.raises(InputError, match="twice among the test samples"):
        evaluate(data.repeat(2, axis=1), -data)


def test_functions_may_share_their_inputs_and_cross():
    inputs = np.broadcast_to(np.arange(6.0)[:, None], (3, 6, 1))
    lines = np.arange(1.0, 4)[:, None] * np.arange(6)
    assert evaluate((inputs, lines), (inputs, -lines)).test_mse.notnull().all()
