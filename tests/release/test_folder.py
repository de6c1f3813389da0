"""A results folder of the release opens whole, and its runs go on to the same numbers."""

import json
import shutil
import tarfile

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from oml_analysis import load_study
from oml_analysis.reading.study import read_study
from oml_runner import load_encoder
from oml_runner.run.housekeeping.clean import unneeded
from oml_runner.run.housekeeping.export import export
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.run.worker.worker import Worker
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.store import Store
from release.record import checkpoint_of, runs_by_label
from release.record_folder import ARCHIVE, STUDIES, numbers_of
from running.project import Project

REVISED = ("protonet", "prior", "alpaca", "oml/lda", "oml/ridge")
"""These arms use a learner whose revision was raised, so they have new ids."""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder is read-only. Root could write all the same, so its contents are compared too."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    before = contents(folder)
    for path in before:
        path.chmod(0o555)
    yield folder
    assert contents(folder) == before
    for path in before:
        path.chmod(0o755)


@pytest.fixture(params=STUDIES)
def name(request):
    return request.param


@pytest.fixture
def recorded(released, name):
    return json.loads((released / "runs.json").read_text())[name]


@pytest.fixture
def again(released, name, tmp_path):
    """An empty project whose spec states the released defaults, as the study's export does."""
    export(Store(released / "results"), name, tmp_path / "a.zip", (), with_weights=True)
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path)
    shutil.rmtree(tmp_path / name / "results")
    shutil.copyfile(released / "images.npz", tmp_path / name / "images.npz")
    return Project(tmp_path / name, name=name)


def assert_recorded_numbers(project, runs, recorded):
    assert runs.keys() == recorded.keys()
    for label, run in runs.items():
        found = numbers_of(project, run)
        for key, values in recorded[label]["numbers"].items():
            # Another processor rounds differently.
            assert_allclose(found[key], values, rtol=1e-3, atol=1e-4, err_msg=f"{label}: {key}")


def test_analysis_reads_every_stored_number(released, name, recorded):
    by_id = {run["id"]: run["numbers"] for run in recorded.values()}
    study = read_study(Store(released / "results"), name)
    assert (len(study.runs), study.unfinished) == (sum("/" in label for label in recorded), [])
    for run in study.runs:
        for key, values in by_id[run.entry["id"]].items():
            assert_array_equal(run.arrays[key], values)
        parent = run.entry["pretraining_id"]
        assert (study.history(parent) or {}) == by_id[parent]
    loaded, metric = load_study(released / "results", name), study.runs[0].attributes["metric"]
    assert_array_equal(loaded[metric], [by_id[run_id][metric] for run_id in loaded["id"].values])


def test_a_stored_config_has_the_keys_of_a_new_one(released, name, again):
    planned = {run.id: run.config for run in runs_by_label(again).values()}
    runs = read_study(Store(released / "results"), name).runs
    for run in runs:
        protocol = run.config["evaluation"]
        assert protocol["scenario"] == {"kind": "class_incremental", "blur": 0.0}
        assert protocol.items() >= {("epochs", 1), ("training_mode", False), ("augment", False)}
    for run in (run for run in runs if run.entry["id"] in planned):
        new = planned[run.entry["id"]]
        assert json.dumps(run.config["evaluation"]) == json.dumps(new["evaluation"])
        assert all(list(run.config[t]) == list(new[t]) for t in ("dataset", "pretrain", "online"))


def test_stored_weights_give_their_encoder(released, name, recorded):
    label = next(label for label in recorded if label.startswith(("oml ", "mine ")))
    encoder = load_encoder(released / "results", label, study=name, trust_code=True)
    stored = torch.load(Store(released / "results").weights(recorded[label]["id"]))["network"]
    for key, tensor in encoder.state_dict().items():
        assert torch.equal(tensor, stored[f"encoder.{key}"])


def test_cleaning_would_keep_every_run(released, monkeypatch, tmp_path):
    # A SLURM that doesn't answer would keep the stored jobs, and all that they mention.
    monkeypatch.setenv("PATH", str(tmp_path))
    results = released / "results"
    going = {path for paths in unneeded(Store(results)).values() for path in paths}
    # In format 1, this file pointed to a pretraining with equal weights. Nothing reads it now.
    [obsolete] = results.glob("state/*.same")
    assert going == {*results.glob("jobs/*"), obsolete}


def test_the_runs_keep_their_ids_and_their_scores(again, recorded):
    runs = runs_by_label(again)
    changed = {label for label, run in runs.items() if run.id != recorded[label]["id"]}
    assert changed == {label for label in runs if label.startswith(REVISED)}
    assert not any(again.work())
    assert_recorded_numbers(again, runs, recorded)


def test_every_checkpoint_resumes_to_the_same_scores(released, again, recorded):
    runs = runs_by_label(again)
    stopped = {label: run for label, run in runs.items() if label != "scratch seed=0"}
    for label, run in stopped.items():
        path = checkpoint_of(again, label, run)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(released / "checkpoints" / f"{recorded[label]['id']}.pt", path)
    assert not any(again.work())
    assert [label for label in stopped if "resumed at step" not in again.log(runs[label].id)] == []
    assert_recorded_numbers(again, runs, recorded)


def test_a_stored_job_keeps_its_entry_point_and_can_be_run_again(released, tmp_path):
    ledger, project = Ledger(Store(released / "results")), Project(tmp_path)
    submissions, damaged = ledger.read()
    assert damaged == []
    assert [s.entry_point for s in submissions] == ["oml_runner.execution.slurm.job:run_job"] * 3
    unit = ledger.read_order("oml-functions-00000000", 0).units[0]
    project.store.create()
    options = WorkerOptions(results=project.store.root, device="cpu")
    assert Worker(unit, options, StopRequest()).run() == 0
    recorded = json.loads((released / "runs.json").read_text())["functions"]
    runs = {run.label: run for run in unit.runs}
    assert_recorded_numbers(project, runs, {label: recorded[label] for label in runs})
