"""What the samplers return of a user's arrays."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from oml_runner.core.errors import InputError
from oml_runner.datasets.problem import Sampling
from oml_runner.datasets.user_function import CachedArrays, arrays_path
from oml_runner.io.arrays import from_splits
from oml_runner.methods.oml import Oml
from support.problems import drawn_blocks, make_config, seeded


def numbered_samples():
    """The input of sample s of the function with label f is (f, s), and its target 100 f + s."""

    def split(labels):
        functions, samples = np.tile(labels, 9), np.arange(9).repeat(len(labels))
        return np.stack([functions, samples], 1) * 1.0, 100.0 * functions + samples, functions

    return {"train": split([7, -3, 40]), "validation": split([1, 2]), "test": split([9, 5, 6])}


def through_the_cache(splits, folder):
    arrays = from_splits(splits)
    np.savez(path := folder / arrays_path(arrays.fingerprint()).name, **arrays.named())
    return CachedArrays(kind="own", file=path).build(path, 0, torch.device("cpu"))


def test_what_the_samplers_of_arrays_return(tmp_path):
    problem = through_the_cache(numbered_samples(), tmp_path)
    code = torch.tensor([100.0, 1.0])

    batch = problem.batch(500, seeded())
    assert_allclose(batch.inputs @ code, batch.targets)
    assert_allclose(torch.tensor([-3, 7, 40])[batch.functions], batch.inputs[:, 0])
    assert len(batch.targets.unique()) == 27

    episode = problem.episode(Oml(kind="oml", tasks=2, shots=4, queries=3, reset="zero"), seeded())
    first, second = episode.inputs[[0, 4], 0].tolist()
    assert episode.inputs[:, 0].tolist() == [first] * 4 + [second] * 4 + [first] * 3 + [second] * 3
    assert_allclose(episode.inputs @ code, episode.targets)
    assert len(episode.targets.unique()) == 14

    protocol = make_config("images").evaluation
    stream = drawn_blocks(problem, "test", 3, protocol, np.random.default_rng(0))
    features = problem.features(lambda inputs: inputs, samples=7)
    features.prepare(stream.test_keys)
    train, test = features(stream.train_keys), features(stream.test_keys)
    assert sorted(train[:, 0, 0].tolist()) == [5, 6, 9]
    assert (train[..., 1].sort().values == torch.arange(4)).all()
    assert (test[..., 1] == torch.arange(4, 7)).all()
    assert_allclose(train @ code, stream.train_targets)
    assert_allclose(test @ code, stream.test_targets)


def test_a_label_in_two_splits_is_refused():
    splits = numbered_samples()
    with pytest.raises(
        InputError, match=r"the label 5 is in both validation and test.*same classes"
    ):
        from_splits(splits | {"validation": splits["test"]})


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_whole_labels_may_be_floats(shape):
    inputs, labels = np.arange(24.0).reshape(6, 1, 2, 2), np.array([3, 1, 3, 1, 2, 2])

    def fingerprint(labels):
        return from_splits({"train": (inputs, labels), "test": (-inputs, labels + 9)}).fingerprint()

    assert fingerprint(labels.astype("f4").reshape(shape)) == fingerprint(labels)
    with pytest.raises(InputError, match="labels that aren't whole numbers"):
        fingerprint(labels.reshape(shape) / 2)


def official(train, test):
    """The input of a sample is its label, its part (0 or 1) and its row."""
    parts = {"train": np.array(train), "test": np.array(test)}
    return {
        name: (np.stack([labels, 0 * labels + n, np.arange(len(labels))], 1) * 1.0, labels)
        for n, (name, labels) in enumerate(parts.items())
    }


def test_streams_learn_and_test_on_the_parts_of_an_official_split(tmp_path):
    splits = {"test": official([8, 3, 8, 8, 3], [3, 8, 3, 3]), "train": official([5], [5])["train"]}
    problem = through_the_cache(splits, tmp_path)
    drawn = problem.draw(
        2, Sampling("test", "all", "all", class_order="first"), np.random.default_rng(0)
    )
    for side, (inputs, _) in zip(drawn, splits["test"].values(), strict=True):
        found = problem.raw_inputs(side.keys)
        assert sorted(found.tolist()) == sorted(inputs.tolist())
        assert torch.tensor([3, 8])[side.targets].tolist() == found[:, 0].tolist()


def test_where_an_official_split_divides_a_class_is_part_of_the_fingerprint():
    inputs, labels = np.arange(4.0), np.zeros(4, int)

    def fingerprint(at):
        parts = {"train": (inputs[:at], labels[:at]), "test": (inputs[at:], labels[at:])}
        return from_splits({"test": parts}).fingerprint()

    pooled = from_splits({"test": (inputs, labels)}).fingerprint()
    assert len({pooled, fingerprint(1), fingerprint(2)}) == 3


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"train": official([1], [1])}, "returns no 'test' split"),
        ({"test": official([1, 2], [1])}, r"only one of test\['train'\] and .* has the label 2"),
        ({"test": {"train": official([1], [1])["train"]}}, "test is a dict, and so should be"),
        ({"test": official([1], [1]), "validation": ([0.0], [2])}, "both be .*, or neither"),
        ({"test": official([1], [1]) | {"test": ([0.0], [1])}}, r"test\['test'\] has .* \[1\]"),
    ],
)
def test_an_official_split_that_does_not_fit(splits, message):
    with pytest.raises(InputError, match=message):
        from_splits(splits)
