"""What the samplers return of a user's arrays."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from oml_runner.core.errors import InputError
from oml_runner.datasets.array_problem import ArrayProblem
from oml_runner.io import array_cache
from oml_runner.io.arrays import from_splits
from oml_runner.methods.oml import Oml
from support.problems import drawn_blocks, make_config, seeded


def numbered_samples():
    """The input of sample s of the function with label f is (f, s), and its target 100 f + s."""

    def split(labels):
        functions, samples = np.tile(labels, 9), np.arange(9).repeat(len(labels))
        return np.stack([functions, samples], 1) * 1.0, 100.0 * functions + samples, functions

    return {"train": split([7, -3, 40]), "validation": split([1, 2]), "test": split([9, 5, 6])}


def test_what_the_samplers_of_arrays_return(tmp_path):
    arrays = from_splits(numbered_samples())
    path = tmp_path / array_cache.path_of(arrays.fingerprint()).name
    array_cache.write(path, arrays)
    problem = ArrayProblem.of_arrays(array_cache.read(path), torch.device("cpu"))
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
    with pytest.raises(InputError, match="the label 5 is in both validation and test"):
        from_splits(splits | {"validation": splits["test"]})


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_whole_labels_may_be_floats(shape):
    inputs, labels = np.arange(24.0).reshape(6, 1, 2, 2), np.array([3, 1, 3, 1, 2, 2])

    def fingerprint(labels):
        return from_splits({"train": (inputs, labels), "test": (-inputs, labels + 9)}).fingerprint()

    assert fingerprint(labels.astype("f4").reshape(shape)) == fingerprint(labels)
    with pytest.raises(InputError, match="labels that aren't whole numbers"):
        fingerprint(labels.reshape(shape) / 2)
