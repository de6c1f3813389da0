import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from oml_runner.core.errors import DamagedFileError, InputError, OmlError
from oml_runner.datasets.image_folder import ImageFolder
from oml_runner.io import catalog
from oml_runner.io.dataset_info import DataPaths
from support.images import prepared, write_image_folder


@pytest.fixture
def folder(tmp_path):
    return write_image_folder(tmp_path / "pets", ["cat", "dog", "eel"])


@pytest.fixture
def dataset(folder):
    return ImageFolder(
        kind="image_folder", folder=str(folder), image_size=8, train=["cat"], test=["dog"]
    )


def describe(dataset):
    return dataset.describe(DataPaths(), download=False)


def test_a_description_decodes_nothing_and_its_repeat_reads_no_image(dataset, monkeypatch):
    first = describe(dataset)
    assert not first.decoded.exists()
    monkeypatch.delattr(catalog, "read_all")
    assert describe(dataset) == first


def test_the_fingerprint_follows_the_content_and_the_classes(dataset, folder):
    fingerprints = [describe(dataset).fingerprint]
    shutil.copy(folder / "dog/dog_000.png", folder / "cat/cat_000.png")
    fingerprints.append(describe(dataset).fingerprint)
    (folder / "cat/cat_003.png").rename(folder / "dog/cat_003.png")
    fingerprints.append(describe(dataset).fingerprint)
    (folder / "eel").rename(folder / "elk")
    fingerprints.append(describe(dataset).fingerprint)
    assert len(set(fingerprints)) == 4


def test_a_damaged_catalog_is_made_again(dataset, cache):
    first = describe(dataset)
    (saved,) = (cache / "catalogs").iterdir()
    saved.write_bytes(saved.read_bytes()[:20])
    assert describe(dataset) == first


def test_an_unwritable_cache_allows_a_description_but_no_decoding(dataset, cache):
    cache.rmdir()
    cache.touch()
    assert describe(dataset).class_sizes == {"train": [4], "validation": [], "test": [4]}
    with pytest.raises(InputError, match=r"can't hold the decoded images.*OML_CACHE"):
        dataset.decode(DataPaths())


def test_a_disk_without_space_is_refused_before_decoding(dataset, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match="need 2,304 bytes, and 100 are free"):
        dataset.decode(DataPaths())


def test_only_size_and_channels_need_another_decoding(dataset, capsys):
    changes = [{}, {"test": ["eel"], "invert": True}, {"image_size": 4}, {"colour": False}]
    shapes = [prepared(dataset.model_copy(update=change))[1].inputs.shape for change in changes]
    assert shapes == [(12, 3, 8, 8), (12, 3, 8, 8), (12, 3, 4, 4), (12, 1, 8, 8)]
    assert capsys.readouterr().err.count("Decoding 12 images") == 3


def test_simultaneous_callers_decode_once(dataset, capsys):
    together = threading.Barrier(3)

    def decode(_):
        together.wait()
        dataset.decode(DataPaths())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(decode, range(3)))
    assert capsys.readouterr().err == "Decoding 12 images at 8 px\n"


def test_a_terminal_gets_a_bar(dataset, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    prepared(dataset)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda old: old[:1000],
        lambda old: old[:-1],
        lambda old: old[:500] + bytes([old[500] ^ 1]) + old[501:],
        lambda old: old.replace(b"(12,", b"((2,"),
        lambda old: old.replace(b"[4, 4, 4]", b"[4, 5, 3]"),
    ],
    ids=["empty", "half", "last byte", "one bit", "header", "sizes"],
)
def test_a_damaged_cache_is_rebuilt(dataset, damage, capsys):
    path = prepared(dataset)[0].decoded
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    dataset.decode(DataPaths())
    assert path.read_bytes() == sound
    assert "is damaged" in capsys.readouterr().err


def test_a_failed_decoding_leaves_no_array(dataset, folder, cache):
    (folder / "eel/eel_003.png").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"eel_003\.png"):
        prepared(dataset)
    assert not list(cache.rglob("*.npy*"))


def test_loading_needs_only_the_cache_and_never_changes_it(dataset, folder):
    found, images = prepared(dataset)
    original = np.load(found.decoded)
    shutil.rmtree(folder)
    images.inputs[:] = 0
    again, _ = dataset.load(found.decoded)
    assert isinstance(again.inputs, np.memmap)
    np.testing.assert_array_equal(again.inputs, original)


def test_a_cache_that_a_job_cannot_see_is_explained(dataset):
    with pytest.raises(OmlError, match="Set OML_CACHE to a folder that all hosts share"):
        dataset.load(describe(dataset).decoded)


def test_a_job_refuses_a_truncated_cache(dataset):
    path = prepared(dataset)[0].decoded
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DamagedFileError, match="Run the study again"):
        dataset.load(path)


def test_a_repeated_description_imports_no_heavy_library(dataset):
    dataset.describe(DataPaths(), download=False)
    script = f"""
import sys
from oml_runner.io.dataset_info import DataPaths
from oml_runner.datasets.image_folder import ImageFolder
dataset = ImageFolder.model_validate_json({dataset.model_dump_json()!r})
dataset.describe(DataPaths(), download=False)
print([name for name in ("numpy", "PIL", "torch") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
