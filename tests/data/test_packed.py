"""CIFAR-100, mini-ImageNet's pickles, .npz files and nested folders give back their pixels."""

import pickle

import numpy as np
import pytest
from PIL import Image

from oml_runner.core.errors import InputError
from oml_runner.datasets.cifar100 import Cifar100
from oml_runner.datasets.image_folder import ImageFolder
from oml_runner.datasets.mini_imagenet import MiniImageNet
from oml_runner.datasets.npz import Npz
from oml_runner.io.dataset_info import DataPaths
from oml_runner.study.planning.fitting import check_data
from support.images import encode, prepared, write_files, write_image_folder
from support.problems import make_config

CIFAR = Cifar100(kind="cifar100", train_classes=2, validation_classes=1)
NAMES = ["apple", "bear", "cloud", "fox"]
LABELS = {"train": [2, 0, 1, 3, 0, 2, 3, 1], "test": [3, 2, 1, 0]}
PIXELS = {
    part: np.random.default_rng(len(labels)).integers(0, 256, (len(labels), 3, 32, 32), np.uint8)
    for part, labels in LABELS.items()
}


def cifar_files(form, protocol=2):
    files = {}
    for part, labels in LABELS.items():
        rows = PIXELS[part].reshape(len(labels), -1)
        if form == "python":
            content = {"data": rows, "fine_labels": labels, "batch_label": b"\xff"}
            files[f"cifar-100-python/{part}"] = pickle.dumps(content, protocol)
        elif form == "binary":
            records = np.column_stack([np.full(len(labels), 9), labels, rows]).astype(np.uint8)
            files[f"cifar-100-binary/{part}.bin"] = records.tobytes()
        else:
            for number, (label, pixels) in enumerate(zip(labels, PIXELS[part], strict=True)):
                image = encode(Image.fromarray(pixels.transpose(1, 2, 0)))
                files[f"cifar100/{part}/{NAMES[label]}/{number}.png"] = image
    return files


@pytest.mark.parametrize("form", [("python", 2), ("python", 5), ("binary",), ("folders",)], ids=str)
def test_every_form_of_cifar_has_each_class_with_its_training_images_first(form, tmp_path):
    info, found = prepared(CIFAR, write_files(tmp_path, cifar_files(*form)))
    order = np.argsort(LABELS["train"] + LABELS["test"], kind="stable")
    assert (found.inputs == np.concatenate(list(PIXELS.values()))[order]).all()
    assert info.class_sizes == {"train": [3, 3], "validation": [3], "test": [3]}
    assert found.training_sizes.tolist() == [2] * 4


def test_planning_holds_streams_to_each_official_part_unless_they_are_pooled(tmp_path):
    write_files(tmp_path, cifar_files("binary"))

    def mistakes(dataset, train, test):
        protocol = {"learned": [1], "train_samples": train, "test_samples": test}
        run = make_config("images", pretrain={"kind": "scratch"}, evaluation=protocol)
        run = run.model_copy(update={"dataset": dataset})
        info, found = prepared(dataset, tmp_path)
        assert (found.training_sizes is not None) == dataset.official_split
        return [f"{m.key[-1]} {m.message}" for m in check_data(run, info)]

    assert not mistakes(CIFAR, 2, 1)
    assert mistakes(CIFAR, 1, 2)[0] == (
        "test_samples asks for 2, but the test class '03' has 1 official test images"
    )
    assert not mistakes(CIFAR.model_copy(update={"official_split": False}), 1, 2)


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("form", ["python", "binary"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-500], "is truncated"),
        (lambda content: b"\n<!DOCTYPE html><title>Sign in</title>", "is a web page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_what_is_no_data_file_is_named(form, change, message, tmp_path):
    files = cifar_files(form)
    name = next(iter(files))
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        prepared(CIFAR, write_files(tmp_path, files | {name: change(files[name])}))


def test_reading_a_pickle_runs_no_code(tmp_path):
    files = cifar_files("python") | {"cifar-100-python/test": pickle.dumps(Harmful(tmp_path / "x"))}
    with pytest.raises(InputError, match=r"it would call \w+\.open"):
        prepared(CIFAR, write_files(tmp_path, files))
    assert not (tmp_path / "x").exists()


def test_folders_of_cifar_that_are_named_by_label_keep_its_order(tmp_path):
    for part in ("train", "test"):
        write_image_folder(tmp_path / part, ["8", "9", "10"], images=1)
    classes = CIFAR.find(DataPaths(tmp_path), download=True).listing().classes
    assert ["/10/" in str(images[0]) for images in classes.values()] == [False, False, True]


def test_mini_imagenets_cache_pickles(tmp_path):
    images, files = PIXELS["test"].transpose(0, 2, 3, 1), {}
    for split in ("train", "val", "test"):
        content = {"image_data": images, "class_dict": {f"{split}2": [0, 3], f"{split}1": [1, 2]}}
        files[f"mini-imagenet-cache-{split}.pkl"] = pickle.dumps(content)
    dataset = MiniImageNet(kind="mini_imagenet", image_size=32)
    _, found = prepared(dataset, write_files(tmp_path, files))
    assert (found.inputs[8:] == PIXELS["test"][[1, 2, 0, 3]]).all()
    assert found.splits["test"].tolist() == [4, 5]
    (tmp_path / "mini-imagenet-cache-val.pkl").unlink()
    with pytest.raises(InputError, match=r"lacks mini-imagenet-cache-val\.pkl"):
        prepared(dataset, tmp_path)


def npz(folder, images, labels, /, **settings):
    np.savez(folder / "mine.npz", images=images, labels=labels)
    table = {"kind": "npz", "file": "mine.npz", "image_size": 32, "train": [10], "test": [2]}
    return prepared(Npz.model_validate(table | settings), folder)[1]


def test_an_npz_of_colour_or_grey_images_with_numbers_or_names(tmp_path):
    found = npz(tmp_path, PIXELS["test"].transpose(0, 2, 3, 1), [10, 2, 10, 7])
    assert (found.inputs == PIXELS["test"][[1, 3, 0, 2]]).all()
    assert (found.splits["train"].tolist(), found.splits["test"].tolist()) == ([2], [0])
    names, settings = ["dög".encode(), b"cat"] * 2, {"train": ["dö*"], "test": ["cat"]}
    found = npz(tmp_path, PIXELS["test"][:, 0], names, colour=False, **settings)
    assert (found.inputs == PIXELS["test"][[1, 3, 0, 2], :1]).all()


COLOUR = PIXELS["test"].transpose(0, 2, 3, 1)
GREY, MASKS = COLOUR[..., 0], COLOUR[..., 0] > 127
OPAQUE = np.concatenate([COLOUR, np.full_like(COLOUR[..., :1], 255)], 3)
AS_SAVED = {
    "channels first": (PIXELS["test"], COLOUR),
    "one channel first": (GREY[:, None], GREY),
    "one channel last": (GREY[..., None], GREY),
    "opaque": (OPAQUE, COLOUR),
    "transparent": (OPAQUE * np.uint8([1, 1, 1, 0]), np.full_like(COLOUR, 255)),
    "int64": (COLOUR.astype(">i8"), COLOUR),
    "16 bits": (COLOUR * np.uint16(257), COLOUR),
    "0 to 1": ((COLOUR / 255).astype("f2"), COLOUR),
    "-1 to 1": (PIXELS["test"] / np.float32(127.5) - 1, COLOUR),
    "0 to 255": (COLOUR.astype("f4"), COLOUR),
    "booleans": (MASKS, MASKS * np.uint8(255)),
    "zeros and ones": (MASKS.astype("u1"), MASKS * np.uint8(255)),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_arrays_as_people_save_them_are_the_same_data_as_clean_ones(form, tmp_path):
    def fingerprint(file, images, labels):
        np.savez(tmp_path / file, images=images, labels=labels)
        dataset = Npz(kind="npz", file=file, train=["10"], test=["2"])
        return dataset.describe(DataPaths(tmp_path), download=False).fingerprint

    (saved, clean), labels = AS_SAVED[form], np.array([10, 2, 10, 7])
    as_column = labels.astype("f4")[:, None]
    assert fingerprint("saved.npz", saved, as_column) == fingerprint("clean.npz", clean, labels)


@pytest.mark.parametrize(
    ("save", "cause"),
    [(np.save, "holds only one array"), (lambda f, a: pickle.dump(a, f), "is no .npz archive")],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(save, cause, tmp_path):
    with (tmp_path / "lone").open("wb") as file:
        save(file, COLOUR)
    with pytest.raises(InputError, match=f"{cause}. Save images and labels with np.savez"):
        prepared(Npz(kind="npz", file="lone", train=["0"], test=["1"]), tmp_path)


@pytest.mark.parametrize(
    ("images", "labels", "settings", "message"),
    [
        (PIXELS["test"][:, :2], [10, 2, 2, 2], {}, "with 1, 3 or 4 channels"),
        (PIXELS["test"] / 64 - 2, [10, 2, 2, 2], {}, "from -2 to 1.98"),
        (PIXELS["test"] / 255 - 0.5, [10, 2, 2, 2], {}, "from -0.5 to 0.5"),
        (PIXELS["test"] * np.uint16(16), [10, 2, 2, 2], {}, "uint16 pixels from 0 to 4080"),
        (PIXELS["test"] * np.nan, [10, 2, 2, 2], {}, "from nan"),
        (PIXELS["test"].astype(object), [10, 2, 2, 2], {}, r"Save np\.stack"),
        (PIXELS["test"], [10, 2, 2, 2.5], {}, "should be a whole number"),
        (PIXELS["test"][:, 0], np.array(list("abab"), object), {}, r"Save labels\.astype"),
        (PIXELS["test"][:, 0], [10, 2], {}, "for each of the 4 images"),
        (PIXELS["test"][:, 0], [10, 2, 2, 2], {"images": "image"}, "Did you mean 'images'"),
    ],
)
def test_an_npz_that_does_not_fit(images, labels, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        npz(tmp_path, images, labels, **settings)


def test_patterns_with_a_slash_take_classes_from_further_down(tmp_path):
    for group in ("train", "test"):
        write_image_folder(tmp_path / group, ["a", "b"], images=3)

    def sizes(train, test):
        dataset = ImageFolder(kind="image_folder", folder=str(tmp_path), train=train, test=test)
        return prepared(dataset.model_copy(update={"image_size": 8}))[0].class_sizes

    assert sizes(["train/*"], ["test/b"]) == {"train": [3, 3], "validation": [], "test": [3]}
    assert sizes(["train"], ["test"]) == {"train": [6], "validation": [], "test": [6]}


def test_squashing_keeps_the_edges_that_cropping_cuts(tmp_path):
    wide = np.zeros((2, 8, 32), np.uint8)
    wide[..., :8] = 255
    for fit, edge in (("crop", 0), ("squash", 255)):
        found = npz(tmp_path, wide, [10, 2], image_size=8, fit=fit)
        assert found.inputs[..., 0].mean() == pytest.approx(edge, abs=5)
