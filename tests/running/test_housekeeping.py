"""`oml-results`."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from oml_runner import InputError, load_encoder
from oml_runner.cli.results import app
from oml_runner.run.housekeeping import merge
from oml_runner.run.housekeeping.anonymising import Anonymiser
from oml_runner.run.housekeeping.privacy import PrivateText
from oml_runner.run.jobs.ledger import JobOrder, Ledger
from oml_runner.run.worker import checkpoints
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.results import Result, read_result, write_result
from oml_runner.study.storage.sources import Sources
from running.project import Project
from running.results_command import results

SECRET = "alice-the-author"
LAYER = """
from torch import nn
from helper import WIDTH

def tiny():
    return nn.Linear(64, WIDTH)
"""
SPEC = """
extends = "base.toml"
model.encoder = [{{ kind = "linear", width = 64 }}, {{ kind = "{home}/code/mine.py:tiny" }}]
pretrain.first = {{ kind = "pretraining", steps = 2, batch_size = 4 }}
pretrain.second = {{ kind = "pretraining", steps = 2, batch_size = 4, start_from = "first" }}

[dataset]
kind = "npz"
file = "{home}/pets.npz"
image_size = 4
train = [0, 1]
validation = [2, 3]
test = [4, 5]
"""
BASE = """
evaluation = { learned = [2], streams = 2, tuning_streams = 1, train_samples = 2, test_samples = 1 }
online.sgd = { kind = "sgd", lr_candidates = [0.01] }
"""


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    home = tmp_path_factory.mktemp("home") / SECRET
    (home / "code").mkdir(parents=True)
    (home / "code" / "mine.py").write_text(LAYER)
    (home / "code" / "helper.py").write_text("WIDTH = 5")
    (home / "base.toml").write_text(BASE)
    images = np.random.default_rng(0).integers(256, size=(24, 4, 4), dtype=np.uint8)
    np.savez(home / "pets.npz", images=images, labels=np.arange(24) % 6)
    project = Project(home, SPEC.format(home=home))
    assert project.work("seeds=[3]") == [0, 0]
    return project


@pytest.fixture(scope="module")
def archive(author):
    path = author.folder.parent / "tiny.zip"
    assert results(author, "export", "tiny", "--weights", "--out", path)["notes"] == []
    return path


def test_list_gives_progress_and_size(project):
    project.work("seeds=[0, 1]")
    project.store.result(project.ids()[1]).unlink()
    [study] = results(project, "list")["studies"]
    assert (study["study"], study["done"], study["runs"]) == ("tiny", 1, 2)
    assert study["bytes"] == sum(path.stat().st_size for path in project.stamps())


def test_an_export_names_no_folder_of_its_author(archive):
    with zipfile.ZipFile(archive) as file:
        members = {name: file.read(name) for name in file.namelist()}
    assert sum(name.endswith((".nc", "weights.pt")) for name in members) == 4
    for name, content in members.items():
        assert SECRET.encode() not in name.encode() + content, name


def test_an_export_runs_again_elsewhere_to_the_same_ids_and_numbers(author, archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    reader = Project(tmp_path / "tiny", data=author.folder)
    assert reader.plan().missing() == []
    shutil.rmtree(reader.store.root)
    assert reader.work() == [0, 0]
    assert reader.numbers() == author.numbers()


def test_exported_weights_run_their_own_code_only_when_it_is_trusted(author, archive, tmp_path):
    with zipfile.ZipFile(archive) as file:
        name = next(name for name in file.namelist() if name.endswith("weights.pt"))
        (lone := tmp_path / "weights.pt").write_bytes(file.read(name))
    with pytest.raises(InputError, match="trust_code=True"):
        load_encoder(lone)
    assert load_encoder(lone, trust_code=True)(torch.zeros(2, 3, 4, 4)).shape == (2, 5)


def test_paths_that_end_alike_stay_apart_and_other_text_stays_as_it_is(project):
    anonymous = Anonymiser(Sources(project.store), set(), PrivateText())
    data = {"kind": "npz", "file": {"grid": ["clean/pets.npz", "/noisy/pets.npz"]}}
    own = {"kind": "mine.py:Name", "file": "tables/w.csv", "pattern": r"\d+", "root": "/home/me/x"}
    assert anonymous.settings({"dataset": data, "online": own, "description": "/ or a/b"}) == {
        "dataset": data | {"file": {"grid": ["pets.npz", "2/pets.npz"]}},
        "online": own | {"root": "x"},
        "description": "/ or a/b",
    }
    assert anonymous.shortened == {"root"}


def test_weights_that_name_code_without_holding_it_need_trust_too(project):
    config = {"model": {"encoder": [{"kind": "mine.py:Layer"}]}}
    stored = {"network": {}, "config": json.dumps(config), "inputs": ((3,), False)}
    checkpoints.save(project.folder / "weights.pt", stored)
    with pytest.raises(InputError, match="trust_code=True"):
        load_encoder(project.folder / "weights.pt")


def test_a_merge_in_the_middle_of_a_run_spoils_no_later_one(project, undisturbed):
    theirs = Project(project.folder / "theirs")
    theirs.stop_midway(theirs.store.pretraining_checkpoint(theirs.ids()[0]))
    results(project, "merge", theirs.store.root)
    theirs.work()
    results(project, "merge", theirs.store.root)
    assert project.numbers() == undisturbed


def test_clean_keeps_the_weights_that_a_spec_names_as_a_file(project):
    project.work()
    weights = project.store.weights(project.ids()[0])
    project.work(f"pretrain.oml.start_from='{weights}'")
    results(project, "clean", "--yes")
    assert weights.exists()


def test_an_export_overwrites_nothing(author, archive):
    assert "exists already" in results(author, "export", "tiny", "--out", archive, expect=2)


@pytest.mark.parametrize("form", ["archive", "folder"])
def test_a_merge_can_be_interrupted_and_repeated(author, archive, project, monkeypatch, form):
    source, take = archive if form == "archive" else author.store.root, merge._take

    def until_the_third(*arguments):
        if len(arguments[-1].added) == 3:
            raise KeyboardInterrupt
        take(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(merge, "_take", until_the_third)
        results(project, "merge", source, expect=130)
    assert project.store.studies() == []
    assert len(results(project, "merge", source)["present"]) == 3
    assert project.numbers() == author.numbers()
    assert results(project, "merge", source)["added"] == []


def test_an_export_has_no_conflict_with_its_origin(author, archive, project):
    shutil.copytree(author.store.root, project.store.root)
    assert results(project, "merge", archive)["conflicts"] == []


def test_a_merge_reports_conflicts_and_damage_and_takes_the_rest(project):
    theirs = Project(project.folder / "theirs")
    project.work()
    theirs.work("seeds=[0, 1, 2]")
    same, damaged, sound = (run["id"] for run in theirs.store.read_manifest("tiny")["runs"])
    stored = read_result(theirs.store.result(same))
    other = stored.arrays | {"test_mse": stored.arrays["test_mse"] + 1}
    write_result(theirs.store, same, Result(other, stored.attributes))
    theirs.store.result(damaged).write_bytes(theirs.store.result(damaged).read_bytes()[:5000])
    before = project.stamps()
    done = results(project, "merge", theirs.store.root, expect=1)
    assert done["conflicts"] == [f"runs/{same}.nc", "studies/tiny.json"]
    assert done["refused"] == [f"{theirs.store.result(damaged)} is damaged."]
    assert f"runs/{sound}.nc" in done["added"]
    assert before.items() <= project.stamps().items()
    results(project, "merge", theirs.store.root, "--suffix=-theirs", expect=1)
    assert project.store.read_manifest("tiny-theirs")["name"] == "tiny-theirs"


def test_a_merge_takes_only_the_files_of_a_results_folder(archive, project, tmp_path):
    odd = Path(shutil.copy(archive, tmp_path / "odd.zip"))
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(odd, "w") as target:
        for name in source.namelist():
            extra = b"0  results/../up.json\n0  results/code/x.py\n" * name.endswith("SUMS")
            target.writestr(name, source.read(name) + extra)
        for name in ("../up.json", "code/x.py"):
            target.writestr(f"tiny/results/{name}", "{}")
    results(project, "merge", odd)
    assert not [*tmp_path.rglob("up.json"), *tmp_path.rglob("x.py")]


def test_a_damaged_archive_is_named_or_harmless(author, archive, tmp_path):
    content, generator = archive.read_bytes(), np.random.default_rng(0)
    for trial, place in enumerate(generator.integers(len(content), size=25)):
        flipped = bytearray(content[: place if trial < 3 else None])
        flipped[place - 1] ^= 4
        (file := tmp_path / "damaged.zip").write_bytes(flipped)
        reader = Project(tmp_path / str(trial))
        words = ["merge", str(file), "--results", str(reader.store.root)]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert (
            reader.numbers() == author.numbers()
            if done.exit_code == 0
            else "damaged" in done.output
        )


def test_clean_deletes_only_what_nothing_needs_and_only_when_told(project, undisturbed):
    project.work("seeds=[0, 1]", events=project.store.events("tiny"))
    project.work()
    (project.store.root / "runs" / "mine.nc").touch()
    before, gone = project.stamps(), project.ids("seeds=[1]")
    shown = results(project, "clean")
    assert project.stamps() == before
    assert {f"runs/{gone[1]}.nc", f"pretrain/{gone[0]}"} < set(shown["unneeded"])
    assert all(gone[0][:6] in name or gone[1][:6] in name for name in shown["unneeded"])
    assert results(project, "clean", "--yes")["deleted"] == shown["unneeded"]
    (project.store.root / "runs" / "mine.nc").unlink()
    assert (project.numbers(), project.plan().missing()) == (undisturbed, [])


def test_clean_keeps_the_code_that_a_run_was_made_from(author, project):
    shutil.copytree(author.store.root, project.store.root)
    manifest = project.store.read_manifest("tiny")
    project.store.write_manifest(
        {k: v for k, v in manifest.items() if k not in ("spec", "sources")}
    )
    assert results(project, "clean")["unneeded"] == []


def test_clean_keeps_what_a_running_job_uses(project):
    project.work("seeds=[1]")
    order = JobOrder(
        units=project.plan("seeds=[1]").units, settings=WorkerOptions(results=project.store.root)
    )
    project.work()
    with Ledger(project.store).running_here("tiny", order):
        assert results(project, "clean", "--yes")["unneeded"] == []
    assert results(project, "clean")["unneeded"]


def test_clean_does_nothing_while_a_study_cannot_be_read(project):
    project.work()
    project.store.manifest("tiny").write_text("{")
    assert "tiny.json is damaged" in results(project, "clean", "--yes", expect=1)
