import io
import re
import zipfile

import numpy as np
import pytest
from PIL import Image

from oml_runner.core.errors import InputError
from oml_runner.datasets.omniglot import Omniglot
from oml_runner.io import files
from oml_runner.io.dataset_info import DataPaths
from support.images import omniglot_half, prepared, write_files, write_omniglot, write_zip

DATASET = Omniglot(kind="omniglot", image_size=8, validation_alphabets=1)
HALVES = {
    "images_background": omniglot_half("background", 3, 2),
    "images_evaluation": omniglot_half("evaluation", 1, 2),
}


def describe(folder, dataset=DATASET):
    return dataset.describe(DataPaths(folder), download=False)


def zipped(folder, change=dict):
    for half, members in HALVES.items():
        write_zip(folder / f"{half}.zip", change(members))
    return folder


def renamed(rename):
    return lambda members: {rename(name): content for name, content in members.items()}


def with_strays(members):
    strays = {}
    for name in members:
        folder, _, file = name.rpartition("/")
        junk = [f"._{file}", ".DS_Store", "Thumbs.db", "desktop.ini"]
        strays |= {f"{folder}/{stray}": b"junk" for stray in junk} | {f"__MACOSX/{name}": b"junk"}
    return members | strays


BACKSLASHES = renamed(lambda name: name.replace("/", "\\"))
NESTED = renamed(lambda name: f"{name.partition('/')[0]}/{name}")


def test_real_omniglot_keeps_its_fingerprint_classes_and_pixels(real_omniglot, capsys):
    found, images = prepared(Omniglot(kind="omniglot", image_size=28), real_omniglot.parent)
    assert found.fingerprint == "b451be68f285c3f5"
    assert found.class_sizes == {"train": [20] * 807, "validation": [20] * 157, "test": [20] * 659}
    assert images.splits["test"].tolist() == list(range(964, 1623))
    # Armenian is the first alphabet held out, after three of 20, 29 and 26 characters.
    assert images.splits["validation"][:41].tolist() == list(range(75, 116))
    assert images.inputs.shape == (32_460, 1, 28, 28)
    assert images.inputs.mean() == pytest.approx(21.427, abs=0.005)
    assert "complete" not in capsys.readouterr().err


def test_images_come_by_class_and_drawer_with_ink_as_the_high_value(tmp_path):
    _, images = prepared(DATASET, zipped(tmp_path))
    contents = [content for members in HALVES.values() for content in members.values()]
    paper = np.stack([np.asarray(Image.open(io.BytesIO(content))) for content in contents])
    np.testing.assert_array_equal(images.inputs[:, 0], np.where(paper, 0, 255))
    assert images.sizes.tolist() == [20] * 8


@pytest.mark.parametrize(
    "change",
    [
        lambda members: dict(reversed(members.items())),
        lambda members: {f"{name.rpartition('/')[0]}/": b"" for name in members} | members,
        renamed(lambda name: name.partition("/")[2]),
        renamed(lambda name: f"./{name}"),
        BACKSLASHES,
        NESTED,
        with_strays,
    ],
    ids=["reversed", "folder entries", "no top folder", "dot", "backslashes", "nested", "strays"],
)
def test_any_archive_of_the_same_images_has_the_same_fingerprint(tmp_path, change):
    assert describe(zipped(tmp_path / "other", change)) == describe(zipped(tmp_path / "clean"))


@pytest.mark.parametrize("change", [dict, NESTED, with_strays, lambda m: NESTED(with_strays(m))])
def test_unpacked_images_have_the_fingerprint_of_their_archive(tmp_path, change):
    for members in HALVES.values():
        write_files(tmp_path / "unpacked", change(members))
    assert describe(tmp_path / "unpacked") == describe(zipped(tmp_path / "clean"))


@pytest.mark.parametrize("inner", ["Omniglot", "omniglot-py", "omniglot/omniglot-py"])
def test_it_is_found_from_its_parent(tmp_path, inner):
    assert describe(zipped(tmp_path / inner)) == describe(tmp_path) != Omniglot.info_if_absent


def test_without_a_data_folder_it_is_found_in_the_cache(cache):
    assert describe(zipped(cache / "omniglot")) == describe(None) != Omniglot.info_if_absent


@pytest.mark.parametrize(
    ("count", "held_out"), [(0, []), (1, [3]), (2, [1, 4]), (3, [1, 3, 5]), (5, [0, 1, 3, 4, 5])]
)
def test_validation_alphabets_are_evenly_spaced(tmp_path, count, held_out):
    dataset = DATASET.model_copy(update={"validation_alphabets": count})
    _, images = prepared(dataset, write_omniglot(tmp_path, evaluation=1, characters=1))
    assert images.splits["validation"].tolist() == held_out
    assert images.splits["train"].tolist() == [n for n in range(6) if n not in held_out]
    assert images.splits["test"].tolist() == [6]


def test_holding_out_every_alphabet_is_refused(tmp_path):
    with pytest.raises(InputError, match="validation_alphabets: 3 leaves none of the 3"):
        describe(zipped(tmp_path), DATASET.model_copy(update={"validation_alphabets": 3}))


def test_a_stand_in_is_noted_once(tmp_path, capsys):
    describe(zipped(tmp_path))
    describe(tmp_path)
    assert capsys.readouterr().err.count("isn't the complete Omniglot: it has 160 images") == 1


def test_a_missing_half_is_refused(tmp_path):
    (zipped(tmp_path) / "images_evaluation.zip").unlink()
    with pytest.raises(InputError, match=r"only half of Omniglot: images_evaluation\.zip"):
        describe(tmp_path)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (dict(list(HALVES["images_background"].items())[1:]), "00/character01 has 19 images"),
        (omniglot_half("background", 11, 1), "has 11 classes .* has 964"),
        ({"readme.txt": b""}, "holds no images"),
    ],
)
def test_an_incomplete_half_is_refused(tmp_path, members, cause):
    write_zip(zipped(tmp_path) / "images_background.zip", members)
    with pytest.raises(InputError, match=rf"images_background\.zip: .*{cause}"):
        describe(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: old[: len(old) // 2],
        lambda _: b"",
        lambda old: old[:100] + b"\0" * 9 + old[109:],
    ],
    ids=["truncated", "empty", "overwritten"],
)
def test_a_damaged_archive_is_named(tmp_path, damage):
    archive = zipped(tmp_path) / "images_evaluation.zip"
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError, match=re.escape(f"{archive}: is truncated or damaged")):
        describe(tmp_path)


@pytest.mark.parametrize(
    ("limit", "unit"),
    [
        ("MAX_ARCHIVE_BYTES", "bytes"),
        ("MAX_ARCHIVE_MEMBERS", "members"),
        ("MAX_UNPACKED_BYTES", "bytes when unpacked"),
        ("MAX_IMAGE_BYTES", "bytes"),
    ],
)
def test_an_archive_past_a_limit_is_refused_unread(tmp_path, monkeypatch, limit, unit):
    zipped(tmp_path)
    monkeypatch.setattr(files, limit, 50)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match=f"{unit}, more than the limit of 50"):
        describe(tmp_path)


def test_members_that_lead_outside_are_left_out(tmp_path):
    outside = {"../../a/b/escaped.png": b"junk"}
    found, _ = prepared(DATASET, zipped(tmp_path / "x" / "y", lambda members: members | outside))
    assert found == describe(zipped(tmp_path / "clean"))
    assert not list(tmp_path.rglob("escaped.png"))
