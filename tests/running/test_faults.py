"""Damaged files, files from a later release and a full disk: each is named, and loses nothing."""

import errno
import json
import os
import pickle
from pathlib import Path

import netCDF4
import pytest
import torch

from oml_runner.core.errors import DamagedFileError, NewerFormatError
from oml_runner.run.worker import checkpoints
from oml_runner.study.storage.upgrades import FORMAT_VERSION
from running.project import Project

STORED = ["training checkpoint", "weights", "evaluation checkpoint", "result"]


def run_until(project, stored):
    """Run the study until it has such a file, and return that."""
    store, (parent, run_id) = project.store, project.ids()
    paths = [store.pretraining_checkpoint(parent), store.weights(parent)]
    paths += [store.evaluation_checkpoint(run_id), store.result(run_id)]
    path = paths[STORED.index(stored)]
    if stored.endswith("checkpoint"):
        project.stop_midway(path)
    else:
        project.work()
    return path


def overwrite_the_middle(content):
    start, end = len(content) // 4, len(content) // 2
    return content[:start] + b"\xff" * (end - start) + content[end:]


DAMAGE = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[:-100],
    "overwritten": overwrite_the_middle,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("stored", STORED)
def test_a_damaged_file_is_named_and_repaired(project, undisturbed, stored, damage):
    path = run_until(project, stored)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    (note,) = project.plan().notes
    assert note.startswith(f"{path} is damaged")
    assert project.work() == [0]
    assert project.numbers() == undisturbed
    assert (project.plan().notes, project.plan().missing()) == ([], [])


def test_a_flipped_bit_is_noticed_or_harmless(tmp_path):
    path, values = tmp_path / "checkpoint.pt", torch.arange(8.0)
    checkpoints.save(path, {"values": values})
    content, noticed = path.read_bytes(), 0
    for place in range(0, len(content), 3):
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        path.write_bytes(flipped)
        try:
            assert torch.equal(checkpoints.load(path)["values"], values)
        except DamagedFileError:
            noticed += 1
    assert noticed


@pytest.mark.parametrize("stored", STORED[:3])
def test_a_file_of_the_wrong_sort_is_replaced(project, undisturbed, stored):
    checkpoints.save(run_until(project, stored), {"something": "else"})
    project.store.result(project.ids()[1]).unlink(missing_ok=True)
    assert project.work() == [0]
    assert project.numbers() == undisturbed


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("stored", STORED[:3])
@pytest.mark.parametrize("container", ["archive", "bare pickle"])
def test_a_malicious_pickle_runs_no_code(project, undisturbed, tmp_path, stored, container):
    path, proof = run_until(project, stored), tmp_path / "proof"
    project.store.result(project.ids()[1]).unlink(missing_ok=True)
    if container == "archive":
        checkpoints.save(path, checkpoints.load(path) | {"extra": MakesAFolder(proof)})
    else:
        path.write_bytes(pickle.dumps(MakesAFolder(proof)))
    assert project.work() == [0]
    assert not proof.exists()
    assert f"{path} is damaged" in "".join(map(project.log, project.ids()))
    assert project.numbers() == undisturbed


def make_newer(path):
    if path.suffix == ".nc":
        with netCDF4.Dataset(path, "a") as file:
            file.format_version = FORMAT_VERSION + 1
    else:
        checkpoints.save(path, {"format_version": FORMAT_VERSION + 1})
    return path.read_bytes()


@pytest.mark.parametrize("stored", STORED)
def test_a_newer_file_is_named_and_kept_and_other_runs_go_on(project, stored):
    path = run_until(project, stored)
    content, history = make_newer(path), project.store.read_history(project.ids()[0])
    (note,) = project.plan().notes
    assert note.startswith(f"{path} has format {FORMAT_VERSION + 1}")
    blocked = [1] if stored.endswith("checkpoint") else []
    assert project.work("seeds=[0,1]") == [*blocked, 0]
    assert path.read_bytes() == content
    assert project.store.read_history(project.ids()[0]) == history


def test_an_evaluation_of_newer_weights_fails_with_that_cause(project):
    path, learner = run_until(project, "weights"), "online.sgd.kind=adam"
    content = make_newer(path)
    assert project.work(learner) == [1]
    assert "Upgrade oml-runner" in project.cause(project.ids(learner)[1])
    assert path.read_bytes() == content


def test_a_newer_manifest_is_kept(project):
    project.work()
    project.store.manifest("tiny").write_text(newer := '{"format_version": 99}')
    with pytest.raises(NewerFormatError, match=r"tiny\.json has format 99"):
        project.work()
    assert project.store.manifest("tiny").read_text() == newer


@pytest.mark.parametrize("content", [[], {}, {"format_version": 1}, {"format_version": "1"}])
def test_a_damaged_manifest_is_named_and_replaced(project, content):
    project.work()
    project.store.manifest("tiny").write_text(json.dumps(content))
    with pytest.raises(DamagedFileError, match=r"tiny\.json is damaged"):
        project.store.read_manifest("tiny")
    project.work()
    assert len(project.store.read_manifest("tiny")["runs"]) == 1


@pytest.mark.parametrize("stored", STORED)
def test_a_full_disk_is_named_and_leaves_no_part(project, undisturbed, monkeypatch, stored):
    name = run_until(Project(project.folder / "scout"), stored).name
    project.stop_midway(project.store.pretraining_checkpoint(project.ids()[0]))
    write_bytes = Path.write_bytes

    def fill_up(path, content):
        if name not in path.name:
            return write_bytes(path, content)
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert project.work(checkpoint_seconds=0.0) == [1]
    cause = project.cause(project.ids()[STORED.index(stored) // 2])
    assert f"{name}: No space left on device. Free some space" in cause
    assert not project.stamps("**/*.partial")
    assert project.plan().notes == []
    assert project.work() == [0]
    assert "resumed at step" in project.log(project.ids()[0])
    assert project.numbers() == undisturbed


def test_a_failed_evaluation_does_not_stop_the_next(project):
    two = "evaluation.streams={grid=[2,3]}"
    _, first, second = project.ids(two)
    project.store.evaluation_checkpoint(first).parent.mkdir(parents=True)
    make_newer(project.store.evaluation_checkpoint(first))
    assert project.work(two) == [1]
    assert project.plan(two).unfinished() == {first}
    assert project.store.result(second).exists()


def test_a_later_evaluation_resumes_without_the_features_that_an_earlier_one_cached(images):
    two = "evaluation.learned={grid=[[2],[2,4]]}"
    whole = Project(images.folder / "whole", images.text, data=images.data)
    assert whole.work(two) == [0]
    last = images.ids(two)[-1]
    images.stop_midway(images.store.evaluation_checkpoint(last), two)
    assert images.work(two) == [0]
    assert "resumed at step" in images.log(last)
    assert images.numbers() == whole.numbers()
