"""The ids, scores, checkpoints and submissions of the first release still hold."""

import json
import subprocess
import sys
import tomllib
import zipfile

import pytest
import tomlkit
from numpy.testing import assert_allclose

from oml_runner.run.jobs.ledger import Ledger
from oml_runner.run.slurm.sbatch import supply_call
from release.record import (
    STORED,
    STUDIES,
    checkpoint_of,
    digest_of_ids,
    numbers_of,
    runs_by_label,
    tiny_study,
)
from running.project import Project
from support.commands import TINY_SINE, run
from support.images import write_files
from support.released import with_released_defaults

IDS = json.loads((STORED / "ids.json").read_text())


@pytest.fixture(scope="module")
def stored():
    with zipfile.ZipFile(STORED / "files.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("command", IDS)
def test_a_spec_with_recorded_results_or_a_sources_recipe_keeps_its_ids(command, tmp_path):
    name, _, smoke = command.partition(" ")
    assert digest_of_ids(name, tmp_path, smoke=bool(smoke)) == IDS[command]


def assert_stored_numbers(project, expected):
    runs = runs_by_label(project)
    assert runs.keys() == expected.keys()
    for label, arrays in expected.items():
        found = numbers_of(project, runs[label])
        for key, values in arrays.items():
            # Another processor rounds differently.
            assert_allclose(found[key], values, rtol=1e-3, atol=1e-4, err_msg=f"{label}: {key}")


@pytest.mark.parametrize("name", STUDIES)
def test_every_method_and_learner_keeps_its_scores(name, stored, tmp_path):
    project = tiny_study(name, tmp_path)
    assert not any(project.work())
    assert_stored_numbers(project, json.loads(stored["numbers.json"])[name])


@pytest.mark.parametrize("name", STUDIES)
def test_every_kind_of_state_resumes_from_the_middle_of_a_stream(name, stored, tmp_path):
    project = tiny_study(name, tmp_path)
    runs = runs_by_label(project)
    del runs["scratch seed=0"]
    for label, of_label in runs.items():
        path = checkpoint_of(project, label, of_label)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(stored[f"{name}/{label}"])
    assert not any(project.work())
    assert [label for label in runs if "resumed at step" not in project.log(runs[label].id)] == []
    assert_stored_numbers(project, json.loads(stored["numbers.json"])[name])


@pytest.fixture
def submitted(stored, tmp_path):
    spec = tomllib.loads(TINY_SINE)
    one = with_released_defaults(spec | {"pretrain": spec["pretrain"]["oml"]})
    project = Project(tmp_path, tomlkit.dumps(one | {"pretrain": {"oml": one["pretrain"]}}))
    project.store.write_manifest(project.plan(prepare=True).manifest)
    for name in (name for name in stored if name.startswith("jobs/")):
        (project.store.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.store.root / name).write_bytes(stored[name])
    return project


def test_a_stored_submission_can_be_run_again(submitted):
    run("oml-jobs", "rerun", "oml/sgd seed=0", "--device", "cpu", cwd=submitted.folder)
    assert not submitted.plan().unfinished()


def test_a_job_that_is_adopted_calls_the_function_of_its_own_snapshot(submitted, tmp_path):
    ledger = Ledger(submitted.store)
    (submission,) = ledger.read()[0]
    folder = ledger.folder(submission.name)
    supply_call(folder, submitted.store.root, 0, "7", submission.entry_point)
    job = b"def run_job(results, name, index): print(name, index)"
    snapshot = write_files(
        tmp_path / "code", {"oml_runner/__init__.py": b"", "oml_runner/cluster/job.py": job}
    )
    (call,) = folder.glob("*.pkl")
    script = f"import pickle; pickle.load(open({str(call)!r}, 'rb')).result()"
    said = subprocess.check_output([sys.executable, "-c", script], cwd=snapshot, text=True)
    assert said == f"{submission.name} 0\n"
