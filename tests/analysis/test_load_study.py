import json
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from oml_analysis import load_study
from oml_runner.core.errors import DamagedFileError, InputError
from oml_runner.study.storage.results import VARIABLES, Result, read_result, write_result
from oml_runner.study.storage.store import Store
from support.studies import FakePoint, write_study

RAGGED = [
    FakePoint(axes={"inner_lr": 0.03, "model.head_widths": []}, skill=0.3),
    FakePoint(axes={"inner_lr": 0.1, "model.head_widths": [1024]}),
    FakePoint("oml_long é", "prototypes", {"halves": True}, method="oml", learned=(5, 50)),
    FakePoint("srnn", axes={"model.encoder[0].width": 8}, dataset="sine", streams=3, features=8),
]


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    return load_study(str(write_study(tmp_path_factory.mktemp("ragged"), RAGGED, (0, 1)).root))


def test_settings_are_coordinates_along_run(ragged):
    first_seed = ragged.isel(run=ragged.seed == 0)
    assert list(first_seed.pretrain.values) == ["oml", "oml", "oml_long é", "srnn"]
    assert list(first_seed.coords["model.head_widths"].values) == ["[]", "[1024]", "", ""]
    assert list(first_seed.coords["dataset.kind"].values) == ["omniglot"] * 3 + ["sine"]
    assert list(first_seed.selected.values) == [False, True, True, True]
    np.testing.assert_equal(first_seed.coords["inner_lr"].values, [0.03, 0.1, np.nan, np.nan])


def test_ragged_runs_line_up_by_their_counts(ragged):
    assert list(ragged.learned.values) == [5, 10, 50, 200]
    short = ragged.isel(run=5)
    stored = RAGGED[2].result(1).arrays["test_accuracy"]
    np.testing.assert_equal(short.test_accuracy.sel(learned=[5, 50]).values, stored)
    assert short.test_accuracy.sel(learned=[10, 200]).isnull().all()
    assert short.chosen_lr.isnull().all()
    sine = ragged.isel(run=6).sel(learned=200)
    assert list(sine.test_mse.notnull().values) == [True] * 3 + [False] * 3
    assert sine.chosen_lr == 0.01


def test_the_dataset_can_be_saved_and_reopened(ragged, tmp_path):
    ragged.to_netcdf(tmp_path / "saved.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "saved.nc"), ragged)


def test_two_labels_may_share_a_run(tmp_path):
    store = write_study(tmp_path, [FakePoint()])
    manifest = store.read_manifest("study")
    manifest["runs"].append(manifest["runs"][0] | {"pretrain": "alias"})
    store.write_manifest(manifest)
    study = load_study(tmp_path)
    assert list(study.pretrain.values) == ["oml", "alias"]
    np.testing.assert_equal(*study.test_accuracy.values)


def test_runs_that_are_left_out_are_named(tmp_path, caplog):
    store = write_study(tmp_path, [FakePoint()], seeds=(0, 1))
    store.result(FakePoint().entry(0)["id"]).unlink()
    study = load_study(tmp_path)
    assert list(study.seed.values) == [1]
    assert study.attrs["unfinished"] == "oml/sgd seed=0: missing."
    assert "1 of 2 runs are left out" in caplog.text


def test_one_of_several_studies_must_be_named(tmp_path):
    write_study(tmp_path, [FakePoint("oml")], name="first")
    write_study(tmp_path, [FakePoint("srnn")], name="second")
    assert load_study(tmp_path, "second").pretrain.item() == "srnn"
    with pytest.raises(InputError, match="Name one of: first, second"):
        load_study(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'second'"):
        load_study(tmp_path, "secnod")


@st.composite
def results(draw):
    dimensions = sorted({name for variable in VARIABLES.values() for name in variable.dimensions})
    sizes = {name: draw(st.sampled_from([1, 2, 11])) for name in dimensions}
    stored = {}
    for name in ["test_mse", *draw(st.lists(st.sampled_from(list(VARIABLES)), unique=True))]:
        whole = name in ("learned", "chosen", "diverged")
        dtype = draw(st.sampled_from(["int8", "int64"] if whole else ["float32", "float64"]))
        shape = [sizes[dimension] for dimension in VARIABLES[name].dimensions]
        stored[name] = draw(arrays(dtype, shape, elements={"min_value": 0} if whole else None))
    attributes = {
        "metric": "test_mse",
        "config": json.dumps({"folder": draw(st.text())}, ensure_ascii=False),
        "images_seen": draw(st.integers(0, 2**62)),
        "wall_seconds": draw(st.floats(0, 1e9)),
    }
    return Result(stored, attributes)


@given(results())
def test_a_result_survives_the_round_trip(result):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        write_result(store, "run", result)
        read, opened = read_result(store.result("run")), xr.load_dataset(store.result("run"))
    assert read.attributes == {"format_version": 2, **result.attributes}
    assert read.arrays.keys() == result.arrays.keys()
    for name, array in result.arrays.items():
        np.testing.assert_array_equal(read.arrays[name], array, strict=True)
        np.testing.assert_array_equal(opened[name].values, array, strict=True)
        assert opened[name].dims == VARIABLES[name].dimensions


@pytest.mark.parametrize("part", ["index", "data"])
def test_a_lost_chunk_is_damage_and_never_a_score(tmp_path, part):
    store, scores = Store(tmp_path), np.full((2, 3), 0.5)
    write_result(store, "run", Result({"test_mse": scores}, {"metric": "test_mse", "config": "{}"}))
    content = bytearray(store.result("run").read_bytes())
    # A node of HDF5's chunk index holds its count of entries, then the first's size and place.
    node = content.index(b"TREE")
    (size,) = struct.unpack_from("<I", content, node + 24)
    (place,) = struct.unpack_from("<Q", content, node + 56)
    start, length = (node + 6, 2) if part == "index" else (place, size)
    content[start : start + length] = bytes(length)
    store.result("run").write_bytes(content)
    with pytest.raises(DamagedFileError):
        read_result(store.result("run"))
