import unicodedata

import pytest

from oml_runner.core.errors import InputError
from oml_runner.datasets.image_folder import ImageFolder
from oml_runner.io.dataset_info import DataPaths
from support.images import class_folders, prepared, write_files, write_image_folder

NAMES = ["cat_1", "cat_2", "dog", "dog [old]", "émeu"]


def dataset(folder, **settings):
    defaults = {"image_size": 8, "train": ["cat_*"], "test": ["dog"]}
    return ImageFolder(kind="image_folder", folder=str(folder), **defaults | settings)


def describe(folder, paths=None, **settings):
    return dataset(folder, **settings).describe(paths or DataPaths(), download=False)


@pytest.fixture
def pets(tmp_path):
    return write_image_folder(tmp_path / "my pets 100%", NAMES, images=2)


def test_splits_are_names_or_patterns_and_may_leave_classes_out(pets):
    (pets / "cat_1/cat_1_000.png").unlink()
    found, images = prepared(dataset(pets, train=["cat_2", "cat_?"], test=["émeu", "dog [old]"]))
    assert found.class_sizes == {"train": [1, 2], "validation": [], "test": [2, 2]}
    splits = {split: numbers.tolist() for split, numbers in images.splits.items()}
    assert splits == {"train": [0, 1], "validation": [], "test": [3, 4]}
    assert images.sizes.tolist() == [1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"validation": ["*_2"]}, r"validation: '\*_2' takes .*'cat_2'.* also in dataset\.train"),
        ({"test": ["dogs"]}, r"dataset\.test: 'dogs' matches no folder.*Did you mean 'dog'"),
        ({"train": ["zebra*"]}, r"dataset\.train: .*Choose from: cat_1, cat_2"),
    ],
)
def test_mistaken_splits_are_refused(pets, splits, message):
    with pytest.raises(InputError, match=message):
        describe(pets, **splits)


def test_accents_letter_case_and_strays_change_nothing(pets, tmp_path):
    files = {
        unicodedata.normalize("NFD", name).replace(".png", ".PNG"): content
        for name, content in class_folders(NAMES, images=2).items()
    }
    strays = ["dog/._a.png", "dog/Thumbs.db", "dog/notes.txt", ".cache/a.png", "cover.png"]
    other = write_files(tmp_path / "other", files | dict.fromkeys(strays, b"junk"))
    expected = describe(pets, test=["émeu"])
    assert describe(other, test=["émeu"]) == expected
    assert describe(pets, test=[unicodedata.normalize("NFD", "émeu")]) == expected


def test_the_folder_is_found_from_the_spec_the_data_folder_or_home(pets, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = describe(pets)
    assert describe(pets.name, DataPaths(spec_folder=tmp_path)) == expected
    assert describe(pets.name, DataPaths(tmp_path)) == expected
    assert describe(pets.name, DataPaths(pets)) == expected
    assert describe(f"~/{pets.name}") == expected


def test_an_absent_folder_is_refused_even_in_a_dry_run(tmp_path):
    with pytest.raises(InputError, match=r"no folder at \S*specs/pets or \S*data/pets"):
        describe("pets", DataPaths(tmp_path / "data", tmp_path / "specs"))


def test_a_folder_without_classes_is_refused(pets):
    with pytest.raises(InputError, match="Give each class its own folder"):
        describe(pets / "dog")


def test_linked_folders_are_followed(pets, tmp_path):
    expected = describe(pets)
    (pets / "dog").rename(tmp_path / "elsewhere")
    (pets / "dog").symlink_to(tmp_path / "elsewhere")
    assert describe(pets) == expected


@pytest.mark.parametrize(
    ("target", "cause"), [("..", "links to a folder that holds it"), ("gone", "can't be read")]
)
def test_a_bad_link_is_named(pets, target, cause):
    (pets / "dog/link.png").symlink_to(target)
    with pytest.raises(InputError, match=rf"link\.png: {cause}"):
        describe(pets)
