"""`oml-results clean` among other people's files and links."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oml_runner.run.jobs.ledger import JobOrder, Ledger, Process
from oml_runner.run.slurm import snapshot
from oml_runner.study.planning.work import WorkerOptions
from oml_runner.study.storage.status import Status, write_status
from running.project import Project
from running.results_command import results

OLD, OTHER_ID = "seeds=[1]", "0123456789abcdef"


def contents(folder):
    """Map each file to its bytes, and each link to its target, without following any."""
    paths = (Path(top, n) for top, folders, files in os.walk(folder) for n in folders + files)
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture(scope="module")
def revised(tmp_path_factory):
    """A folder with leftovers of every sort, and the files of it that the study still needs."""
    project = Project(tmp_path_factory.mktemp("revised"))
    store = project.store
    project.work(events=store.events("tiny"))
    needed, manifest = set(contents(store.root)), store.read_manifest("tiny")
    project.work(OLD, events=store.events("tiny"))
    project.stop_midway(store.pretraining_checkpoint(project.ids("seeds=[2]")[0]), "seeds=[2]")
    write_status(store, project.ids(OLD)[1], Status("failed", cause="a cause"))
    order = JobOrder(units=project.plan(OLD).units, settings=WorkerOptions(results=store.root))
    Ledger(store).add("oml-tiny-0000aaaa", "tiny", [order], process=Process(host="gone", pid=1))
    Ledger(store).pool_lock("oml-tiny-0000aaaa").touch()
    (package := project.folder / "oml_runner" / "inner").mkdir(parents=True)
    (package / "module.py").write_text("pass")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshot, "PACKAGE", package.parent)
        snapshot.Snapshot(store).save()
    (partial := store.root / "runs" / f".{OTHER_ID}.nc.0000aaaa.partial").write_text("half")
    os.utime(partial, (0, 0))
    store.write_manifest(manifest)
    (store.jobs() / "ledger.lock").touch()
    return project, needed | {Path("jobs/ledger.lock")}


def test_clean_leaves_exactly_what_the_study_needs(revised, project):
    shutil.copytree(revised[0].store.root, project.store.root)
    results(project, "clean", "--yes")
    assert set(contents(project.store.root)) == revised[1]
    assert [path.name for path in project.store.root.glob("pretrain/*")] == project.ids()[:1]


def named_like(path):
    """Names that people, their tools or chance give to something beside `path`."""
    return [
        *(f"{path.name}{ending}" for ending in (".bak", "~", ".tar")),
        *(f"{path.stem}{ending}" for ending in (".txt", f" copy{path.suffix}")),
        f"{OTHER_ID}{path.suffix}",
        f".{path.name}.partial",
        "notes.txt",
        "plot.py",
    ]


CHANGES = ["file", "folder", "copy", "link to it", "link out", "moved out", "dangling link"]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(CHANGES), st.randoms(use_true_random=True)), max_size=6))
def test_clean_removes_only_its_own_unneeded_files_and_follows_no_link(revised, changes):
    origin, needed = revised
    ours = [path.relative_to(origin.folder) for path in sorted(origin.store.root.rglob("*"))]
    with tempfile.TemporaryDirectory() as scratch:
        project, outside = Project(Path(scratch)), Path(scratch, "outside")
        shutil.copytree(origin.store.root, project.store.root)
        shutil.copytree(origin.store.root, outside / "results")
        linked = []
        for number, (change, random) in enumerate(changes):
            path = project.folder / (inside := random.choice(ours))
            beside = path.with_name(random.choice(named_like(path)))
            # Any JSON file among the manifests is a study, and an unreadable one stops clean.
            if os.path.lexists(beside) or beside.match("studies/*.json"):
                continue
            if change == "file":
                beside.write_text("mine")
                os.utime(beside, (0, 0))
            elif change == "folder":
                beside.mkdir()
                (beside / "config.json").write_text('{"mine": 1}')
            elif change == "copy" and beside.stem != OTHER_ID:
                (shutil.copytree if path.is_dir() else shutil.copy)(origin.folder / inside, beside)
            elif change == "link to it":
                beside.symlink_to(path)
                linked.append(path)
            elif change == "link out":
                beside.symlink_to(outside / inside)
            elif change == "moved out":
                path.symlink_to(path.rename(outside / str(number)))
            elif change == "dangling link":
                beside.symlink_to("nowhere")
        before, through_links = contents(project.folder), [p for p in linked if p.exists()]
        results(project, "clean", "--yes")
        after = contents(project.folder)
        assert after.items() <= before.items()
        for path in before.keys() - after.keys():
            assert path in ours
            assert isinstance(before[path], bytes)
            assert path.relative_to("results") not in needed
            assert not any((project.folder / path).is_relative_to(p) for p in through_links)


def test_folders_that_share_their_weights_by_a_link_clean_none_of_each_others(project):
    project.work()
    other = Project(project.folder / "other")
    other.store.root.mkdir(parents=True)
    (other.store.root / "pretrain").symlink_to(project.store.root / "pretrain")
    other.work(OLD)
    before = contents(project.store.root / "pretrain")
    for each in (other, project):
        results(each, "clean", "--yes")
        assert contents(project.store.root / "pretrain") == before


def test_a_checkpoint_goes_only_beside_sound_weights(project):
    checkpoint = project.store.pretraining_checkpoint(project.ids()[0])
    project.stop_midway(checkpoint)
    saved = checkpoint.read_bytes()
    project.work()
    checkpoint.write_bytes(saved)
    weights = project.store.weights(project.ids()[0])
    sound = weights.read_bytes()
    weights.write_bytes(sound[:500] + bytes(100) + sound[600:])
    assert results(project, "clean", "--yes")["deleted"] == []
    weights.write_bytes(sound)
    name = str(checkpoint.relative_to(project.store.root))
    assert results(project, "clean", "--yes")["deleted"] == [name]
