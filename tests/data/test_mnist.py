"""MNIST's IDX files, as its makers and others store them."""

import gzip
import struct

import numpy as np
import pytest

from oml_runner.core.errors import InputError
from oml_runner.datasets.fashion_mnist import FashionMnist
from oml_runner.datasets.mnist import Mnist
from oml_runner.io.dataset_info import DataPaths
from oml_runner.study.configs import RunConfig
from oml_runner.study.planning.fitting import check_data, fitted_to_data
from support.images import idx_file, mnist_arrays, prepared, write_cifar10, write_files, write_mnist

MNIST = Mnist(kind="mnist")
ARRAYS = mnist_arrays(train=3, test=12)
FILES = {name: idx_file(array) for name, array in ARRAYS.items()}
IMAGES, LABELS, TEST_IMAGES, TEST_LABELS = FILES


def describe(folder, files=FILES):
    return MNIST.describe(DataPaths(write_files(folder, files)), download=False)


def test_each_digit_has_its_training_images_and_then_its_test_images(tmp_path):
    info, found = prepared(MNIST, write_files(tmp_path, FILES))
    order = np.argsort(np.concatenate([ARRAYS[LABELS], ARRAYS[TEST_LABELS]]), kind="stable")
    expected = np.concatenate([ARRAYS[IMAGES], ARRAYS[TEST_IMAGES]])[order, None]
    np.testing.assert_array_equal(found.inputs, expected)
    assert info.class_names == {"train": [], "validation": [], "test": list("0123456789")}
    assert info.training_sizes["test"] == found.training_sizes.tolist() == list(range(3, 13))


STORED = {
    "gzipped": lambda name, content: {f"mnist/{name}.gz": gzip.compress(content)},
    "torchvision": lambda name, content: {
        f"MNIST/raw/{name}": content,
        f"MNIST/raw/{name}.gz": gzip.compress(content),
        f"FashionMNIST/raw/{name}": b"other",
    },
    "dotted beside folders": lambda name, content: {
        name.replace("-idx", ".idx"): content,
        f"{name}/{name}": content,
    },
    "unpacked by a browser": lambda name, content: {f"{name}.gz": content},
    "gzipped without saying so": lambda name, content: {name: gzip.compress(content)},
}


@pytest.mark.parametrize("form", STORED)
def test_every_way_to_store_it_gives_the_same_data(form, tmp_path):
    files = {k: v for file in FILES.items() for k, v in STORED[form](*file).items()}
    assert describe(tmp_path / "stored", files) == describe(tmp_path / "clean")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (IMAGES, FILES[IMAGES][:-1], "is truncated"),
        (IMAGES, FILES[IMAGES] + b"\0", "damaged"),
        (IMAGES, gzip.compress(FILES[IMAGES])[:-8] + bytes(8), "CRC check failed"),
        (IMAGES, FILES[LABELS], "not an IDX file of images"),
        (IMAGES, struct.pack(">4I", 0x803, 2**31, 28, 28), "more than the limit"),
        (LABELS, b"", "is truncated"),
        (LABELS, b"<!DOCTYPE html>", "is a web page"),
        (LABELS, FILES[TEST_LABELS], "has 129 labels for the 75 images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(name, content, cause, tmp_path):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        describe(tmp_path, FILES | {name: content})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=f"lacks {TEST_LABELS}"):
        describe(tmp_path, {name: FILES[name] for name in (IMAGES, LABELS, TEST_IMAGES)})


def test_other_data_of_the_same_names_and_size_is_refused(tmp_path, monkeypatch):
    fingerprint = describe(tmp_path).fingerprint
    published = Mnist.published._replace(images=75 + 129, fingerprint=fingerprint)
    monkeypatch.setattr(Mnist, "published", published)
    assert describe(tmp_path).fingerprint == fingerprint
    with pytest.raises(InputError, match="other than the published ones"):
        describe(tmp_path, {IMAGES: idx_file(255 - ARRAYS[IMAGES])})


@pytest.mark.parametrize("folder", ["FashionMNIST/raw", "fashion-mnist", "fashion"])
def test_fashion_mnist_and_mnist_each_find_their_own_files(folder, tmp_path, monkeypatch):
    clothes = FILES | {IMAGES: idx_file(255 - ARRAYS[IMAGES])}
    own = {
        Mnist: describe(tmp_path / "MNIST/raw"),
        FashionMnist: describe(tmp_path / folder, clothes),
    }
    for kind, info in own.items():
        published = kind.published._replace(images=75 + 129, fingerprint=info.fingerprint)
        monkeypatch.setattr(kind, "published", published)
    fashion = FashionMnist(kind="fashion_mnist")
    for dataset, others in ((MNIST, folder), (fashion, "MNIST")):
        found = dataset.describe(DataPaths(tmp_path), download=False)
        assert found.fingerprint == own[type(dataset)].fingerprint
        with pytest.raises(InputError, match="other than the published ones"):
            dataset.describe(DataPaths(tmp_path / others), download=False)


def test_only_a_test_image_that_equals_a_training_image_is_left_out(tmp_path):
    images = ARRAYS[TEST_IMAGES].copy()
    zeros, ones = (np.flatnonzero(ARRAYS[TEST_LABELS] == digit) for digit in (0, 1))
    images[zeros[0]] = images[zeros[1]]
    images[ones[2]] = ARRAYS[IMAGES][0]
    info = describe(tmp_path, FILES | {TEST_IMAGES: idx_file(images)})
    assert info.samples.copies == [[], [4 + 2], *[[]] * 8]


@pytest.mark.parametrize("kind", ["mnist", "fashion_mnist", "cifar10"])
def test_the_default_protocol_is_split_mnist_also_without_the_data(kind, tmp_path):
    model = {"encoder": [{"kind": "linear", "width": 4}]}
    tables = {"model": model, "pretrain": {"kind": "scratch"}, "online": {"kind": "sgd"}}
    run = RunConfig.model_validate({"dataset": {"kind": kind}} | tables)
    for folder in (tmp_path / "absent", write_cifar10(write_mnist(tmp_path))):
        info = run.dataset.describe(DataPaths(folder), download=False)
        fitted = fitted_to_data(run, info)
        assert fitted.evaluation.learned == [2, 4, 6, 8, 10]
        assert not list(check_data(fitted, info))
