"""CIFAR-10 in each of its forms, and apart from CIFAR-100."""

import gzip
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

from oml_runner.core.errors import InputError
from oml_runner.datasets.cifar10 import Cifar10
from oml_runner.datasets.cifar100 import Cifar100
from oml_runner.io import packed
from support.images import (
    cifar10_batches,
    encode,
    prepared,
    tar_gz,
    write_files,
    write_image_folder,
)

CIFAR = Cifar10(kind="cifar10")
NAMES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
ARCHIVE = "cifar-10-python.tar.gz"
BATCHES = cifar10_batches(train=2, test=1)
PICKLES = {f"cifar-10-batches-py/{name}": pickle.dumps(b, 2) for name, b in BATCHES.items()}
RECORDS = {
    f"cifar-10-batches-bin/{name}.bin": np.column_stack(
        [np.uint8(b["labels"]), b["data"]]
    ).tobytes()
    for name, b in BATCHES.items()
}
FOLDERS = {
    f"{'test' if name == 'test_batch' else 'train'}/{NAMES[label]}/{name}_{number}.png": encode(
        Image.fromarray(row.reshape(3, 32, 32).transpose(1, 2, 0))
    )
    for name, batch in BATCHES.items()
    for number, (label, row) in enumerate(zip(batch["labels"], batch["data"], strict=True))
}
FORMS = {
    "python": PICKLES,
    "binary": RECORDS,
    "folders": FOLDERS,
    "archive": {ARCHIVE: tar_gz(dict(reversed(PICKLES.items())))},
    "binary archive": {"cifar10/cifar-10-binary.tar.gz": tar_gz(RECORDS)},
    "torchvision": PICKLES | {ARCHIVE: tar_gz(PICKLES), "cifar-100-python/train": b"other"},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_each_class_with_its_training_images_first(form, tmp_path):
    info, found = prepared(CIFAR, write_files(tmp_path, FORMS[form]))
    labels, rows = (np.concatenate([b[k] for b in BATCHES.values()]) for k in ("labels", "data"))
    expected = rows[np.argsort(labels, kind="stable")].reshape(-1, 3, 32, 32)
    np.testing.assert_array_equal(found.inputs, expected)
    assert info.class_names == CIFAR.info_if_absent.class_names | {"train": [], "validation": []}
    assert found.training_sizes.tolist() == [2] * 10


def test_an_archive_is_never_unpacked_and_its_links_are_not_followed(tmp_path):
    *others, last = PICKLES
    link = tarfile.TarInfo(last)
    link.type, link.linkname = tarfile.SYMTYPE, "../outside"
    archive = tar_gz({name: PICKLES[name] for name in others} | {"../stray": b"x"}, link)
    write_files(tmp_path, {f"data/{ARCHIVE}": archive, "outside": PICKLES[last]})
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=f"{ARCHIVE}: lacks test_batch"):
        prepared(CIFAR, tmp_path / "data")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-500], "is truncated"),
        (lambda content: content[:-8] + bytes(8), "CRC check failed"),
        (lambda content: gzip.compress(b"text"), r"not a \.tar\.gz of CIFAR-10"),
        (lambda content: b"<!DOCTYPE html>", "is a web page"),
    ],
)
def test_a_bad_archive_is_named(change, cause, tmp_path):
    with pytest.raises(InputError, match=f"{ARCHIVE}: .*{cause}"):
        prepared(CIFAR, write_files(tmp_path, {ARCHIVE: change(tar_gz(PICKLES))}))


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_ARCHIVE_MEMBERS"])
def test_an_archive_over_a_limit_is_refused(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(packed, limit, 5)
    with pytest.raises(InputError, match="more than the limit of 5"):
        prepared(CIFAR, write_files(tmp_path, FORMS["archive"]))


def test_a_missing_batch_is_named(tmp_path):
    files = {name: content for name, content in PICKLES.items() if not name.endswith("3")}
    with pytest.raises(InputError, match="lacks data_batch_3"):
        prepared(CIFAR, write_files(tmp_path, files))


def test_folders_of_one_cifar_are_not_taken_for_the_other(tmp_path, monkeypatch):
    for kind in (Cifar10, Cifar100):
        monkeypatch.setattr(kind, "published", kind.published._replace(images=len(FOLDERS)))
    hundred = Cifar100(kind="cifar100", train_classes=0, validation_classes=0)
    with pytest.raises(InputError, match="10 classes instead of 100"):
        prepared(hundred, write_files(tmp_path / "ten", FOLDERS))
    for part in ("train", "test"):
        write_image_folder(tmp_path / "more" / part, list("abcdefghijklmno"), images=1)
    with pytest.raises(InputError, match="15 classes instead of 10"):
        prepared(CIFAR, tmp_path / "more")
