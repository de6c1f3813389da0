"""Studies without `[pretrain]`, on data that has only test classes."""

import numpy as np
import pytest

from oml_runner.study.storage.results import read_result
from running.project import Project
from support.images import write_image_folder, write_mnist

SPEC = """
model.encoder = [{ kind = "linear", width = 32 }]
online.sgd = { kind = "sgd", lr_candidates = [0.05] }
[evaluation]
streams = 1
epochs = 10
classes_per_task = 2
learned = [2]
train_samples = "all"
test_samples = "all"
[dataset]
"""
FUNCTIONS = """
import numpy as np
def part(count, seed):
    labels = np.arange(count) % 2
    return np.eye(2)[labels] + np.random.default_rng(seed).normal(0, 0.1, (count, 2)), labels
def pooled():
    return {"test": part(20, 0)}
def official():
    (x_train, y_train), (x_test, y_test) = part(21, 0), part(7, 1)
    return {"test": {"train": (x_train, y_train), "test": (x_test, 1 - y_test)}}
"""


@pytest.mark.parametrize(
    ("dataset", "accuracy"),
    [
        ('kind = "mine.py:pooled"', 1),
        ('kind = "mine.py:official"', 0),  # Its test part has the labels swapped.
        ('kind = "npz"\nfile = "mine.npz"\ntest = [0, 1]\nimage_size = 2', 1),
        ('kind = "image_folder"\nfolder = "pets"\ntest = ["*"]\nimage_size = 4', 1),
        ('kind = "mnist"\nimage_size = 4', 1),
    ],
    ids=["function", "official split", "npz", "image_folder", "mnist"],
)
def test_it_learns_from_scratch(dataset, accuracy, tmp_path, cache):
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    labels = np.arange(20) % 2
    noise = np.random.default_rng(0).integers(50, size=(20, 2, 2))
    np.savez(
        tmp_path / "mine.npz",
        images=200 * np.eye(2, dtype=int)[labels, None] + noise,
        labels=labels,
    )
    write_image_folder(tmp_path / "pets", ["cat", "dog"], images=10)
    write_mnist(cache, side=4)
    project = Project(tmp_path, SPEC + dataset)
    assert project.work() == [0]
    (path,) = project.store.root.glob("runs/*.nc")
    assert read_result(path).arrays["test_accuracy"].tolist() == [[accuracy]]
