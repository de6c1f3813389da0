"""Files of every format so far still open and resume. tests/fixtures/make.py stores them."""

import gzip
from pathlib import Path

import pytest
import torch
import xarray as xr

from oml_runner import load_encoder
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.upgrades import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(folder.name for folder in FIXTURES.glob("format_*")))
def stored(request, project):
    folder = FIXTURES / request.param
    project.text = (folder / "study.toml").read_text(encoding="utf-8")
    return folder


def restore(source, path):
    content = source.read_bytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
    return path


def test_a_stored_result_and_its_weights_count_as_done(project, stored):
    parent, evaluation = project.ids()
    restore(stored / "weights.pt", project.store.weights(parent))
    result = restore(stored / "result.nc.gz", project.store.result(evaluation))
    assert xr.load_dataset(result).attrs["id"] == evaluation
    assert (project.plan().done, project.plan().notes) == ({parent, evaluation}, [])


def test_a_stored_result_has_the_attributes_of_a_new_one(project, stored):
    parent, evaluation = project.ids()
    restore(stored / "weights.pt", project.store.weights(parent))
    project.work()
    new = read_result(project.store.result(evaluation)).attributes
    old = read_result(restore(stored / "result.nc.gz", project.store.result(evaluation))).attributes
    names = ("shuffled_passes", "start_samples", "start_seconds", "encoder_parameters")
    assert [old[name] for name in names] == [new[name] for name in names]
    assert old["format_version"] == FORMAT_VERSION


def test_stored_weights_give_their_encoder(project, stored):
    project.store.write_manifest(project.plan(prepare=True).manifest)
    weights = restore(stored / "weights.pt", project.store.weights(project.ids()[0]))
    found = load_encoder(project.store.root, "oml").layers[0].map.weight
    assert torch.equal(found, torch.load(weights)["network"]["encoder.layers.0.map.weight"])


@pytest.mark.parametrize(
    ("names", "resumed"),
    [
        (["training.pt"], [True, False]),
        (["weights.pt"], [False, False]),
        (["weights.pt", "evaluation.pt"], [False, True]),
    ],
)
def test_stored_work_goes_on_to_the_stored_result(project, stored, tmp_path, names, resumed):
    store, (parent, evaluation) = project.store, project.ids()
    places = {
        "training.pt": store.pretraining_checkpoint(parent),
        "weights.pt": store.weights(parent),
        "evaluation.pt": store.evaluation_checkpoint(evaluation),
    }
    for name in names:
        restore(stored / name, places[name])
    assert project.work() == [0]
    logs = [project.log(parent), project.log(evaluation)]
    assert ["resumed at step" in log for log in logs] == resumed
    assert "damaged" not in "".join(logs)
    expected = xr.load_dataset(restore(stored / "result.nc.gz", tmp_path / "expected.nc"))
    found = xr.load_dataset(store.result(evaluation))[list(expected)]
    # Another processor rounds differently.
    xr.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
