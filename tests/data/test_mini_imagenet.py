import re
import shutil

import pytest

from oml_runner.core.errors import InputError
from oml_runner.datasets import mini_imagenet
from oml_runner.datasets.mini_imagenet import MiniImageNet
from oml_runner.io.dataset_info import ABSENT, DataPaths
from support.images import prepared, write_mini_imagenet

DATASET = MiniImageNet(kind="mini_imagenet", image_size=8)


def describe(folder):
    return DATASET.describe(DataPaths(folder), download=False)


@pytest.fixture
def table(tmp_path):
    return write_mini_imagenet(tmp_path) / "val.csv"


def test_both_layouts_give_the_same_data(tmp_path, capsys):
    write_mini_imagenet(tmp_path / "a/mini-imagenet")
    write_mini_imagenet(tmp_path / "b/miniImageNet/mini_imagenet", layout="folders")
    found, images = prepared(DATASET, tmp_path / "a")
    assert describe(tmp_path / "b") == found
    assert found.class_sizes == {"train": [4] * 4, "validation": [4] * 2, "test": [4] * 3}
    assert images.splits["validation"].tolist() == [4, 5]
    assert images.inputs.shape == (36, 3, 8, 8)
    assert "isn't the complete mini-ImageNet" in capsys.readouterr().err


SAVED = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "semicolons": lambda text: ("sep=;\n" + text.replace(",", ";")).encode(),
    "utf-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
    "blank rows": lambda text: text.replace("\n", "\n\n,\n").encode(),
    "spaces": lambda text: text.replace(",", " , ").encode(),
    "title": lambda text: ("My split\n\n" + text.replace("label", "Label")).encode(),
    "other columns": lambda text: re.sub(r"(.+),(.+)", r"\2,x,\1,", text).encode(),
    "resorted": lambda text: "\n".join([text.split()[0], *text.split()[:0:-1]]).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_table_may_be_saved_by_a_spreadsheet(table, save):
    expected = describe(table.parent)
    table.write_bytes(save(table.read_text()))
    assert describe(table.parent) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.jpeg,n100", "line 10: 'gone.jpeg' isn't an image in"),
        ("../outside.jpeg,n100", "line 10: '../outside.jpeg' isn't an image in"),
        ("{folder}/outside.jpeg,n100", "line 10: .* isn't an image in"),
        ("n000_000.jpeg,n100", "line 10: .* is already on line 2 of train.csv"),
        ("spare.jpeg,n000", "the class 'n000' is also in .*train.csv"),
        ("spare.jpeg", "line 10 needs both a filename and a label"),
        ('spare.jpeg,"n100\n', "line 10 isn't valid CSV"),
    ],
)
def test_a_bad_row_is_named(table, row, message):
    for name in ("outside.jpeg", "images/spare.jpeg"):
        shutil.copy(table.parent / "images/n000_000.jpeg", table.parent / name)
    table.write_text(table.read_text() + row.format(folder=table.parent))
    with pytest.raises(InputError, match=rf"val\.csv: {message}"):
        describe(table.parent)


@pytest.mark.parametrize(
    ("text", "message"),
    [("n100_000.jpeg,n100\n", "needs a header"), ("filename,label\n", "lists no images")],
)
def test_a_table_needs_a_header_and_rows(table, text, message):
    table.write_text(text)
    with pytest.raises(InputError, match=rf"val\.csv: {message}"):
        describe(table.parent)


def test_a_table_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(mini_imagenet, "MAX_TABLE_BYTES", 50)
    with pytest.raises(InputError, match="larger than the limit of 50 bytes"):
        describe(table.parent)


@pytest.mark.parametrize(("layout", "part"), [("tables", "val.csv"), ("folders", "test")])
def test_a_missing_part_is_named(tmp_path, layout, part):
    (write_mini_imagenet(tmp_path, layout=layout) / part).rename(tmp_path / "moved")
    with pytest.raises(InputError, match=f"lacks {part}"):
        describe(tmp_path)


def test_absence_passes_a_dry_run_and_otherwise_says_where_it_looked(tmp_path):
    (tmp_path / "test").mkdir()
    assert describe(tmp_path).fingerprint == ABSENT
    with pytest.raises(InputError, match=re.escape(f"isn't in {tmp_path}, nor in")):
        prepared(DATASET, tmp_path)
