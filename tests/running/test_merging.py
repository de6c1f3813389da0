"""`oml-results merge` between a finished folder and one that is stopped or damaged."""

import shutil
import zipfile

import pytest

from running.project import Project
from running.results_command import results

FILES = ["runs/*.nc", "pretrain/*/*.pt", "pretrain/*/history.json", "pretrain/*/config.json"]


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """The same study: finished, and stopped in its pretraining and in its evaluation."""
    found = {name: Project(tmp_path_factory.mktemp(name)) for name in ("done", "early", "late")}
    parent, run_id = found["done"].ids()
    found["done"].work()
    found["early"].stop_midway(found["early"].store.pretraining_checkpoint(parent))
    found["late"].stop_midway(found["late"].store.evaluation_checkpoint(run_id))
    return found


@pytest.fixture
def copy(origins, tmp_path):
    def make(name, folder):
        project = Project(tmp_path / folder)
        shutil.copytree(origins[name].store.root, project.store.root)
        return project

    return make


def stored(project):
    """Every file but the logs and the locks."""
    root = project.store.root
    files = (path for path in root.rglob("*") if path.suffix in (".json", ".pt", ".nc"))
    return {path.relative_to(root): path.read_bytes() for path in files}


@pytest.mark.parametrize("stopped", ["early", "late"])
def test_a_finished_run_wins_over_a_stopped_one_in_both_directions(copy, stopped):
    finished, unfinished = copy("done", "finished"), copy(stopped, "unfinished")
    before = stored(finished)
    results(finished, "merge", unfinished.store.root)
    assert stored(finished) == before
    results(unfinished, "merge", finished.store.root)
    assert stored(unfinished).keys() == before.keys()
    assert unfinished.numbers() == finished.numbers()


@pytest.mark.parametrize("pattern", [*FILES, "studies/*.json"])
@pytest.mark.parametrize("damage", ["emptied", "cut in half", "overwritten"])
def test_a_sound_file_wins_over_a_damaged_one_in_both_directions(copy, pattern, damage):
    sound, broken = copy("done", "sound"), copy("done", "broken")
    before, [path] = stored(sound), broken.store.root.glob(pattern)
    content, half = path.read_bytes(), path.stat().st_size // 2
    overwritten = content[:half] + b"\xff" * 8 + content[half + 8 :]
    path.write_bytes({"emptied": b"", "cut in half": content[:half]}.get(damage, overwritten))
    assert results(sound, "merge", broken.store.root, expect=1)["refused"] == [
        f"{path} is damaged."
    ]
    done = results(broken, "merge", sound.store.root)
    assert done["replaced"] == [str(path.relative_to(broken.store.root))]
    assert stored(sound) == stored(broken) == before


def test_a_partial_curve_is_not_taken_even_without_its_checkpoint(copy, project):
    failed = copy("early", "failed")
    failed.store.pretraining_checkpoint(parent := failed.ids()[0]).unlink()
    assert failed.store.read_history(parent)
    results(project, "merge", failed.store.root)
    assert project.store.read_history(parent) is None


def test_finished_weights_bring_their_curve(copy, undisturbed):
    finished, unfinished = copy("done", "finished"), copy("early", "unfinished")
    finished.store.history(finished.ids()[0]).unlink()
    results(unfinished, "merge", finished.store.root)
    assert unfinished.numbers() == undisturbed


def test_an_export_without_weights_finishes_the_curve_and_passes_it_on(copy, tmp_path, undisturbed):
    unfinished = copy("early", "unfinished")
    results(copy("done", "finished"), "export", "tiny", "--out", tmp_path / "first.zip")
    results(unfinished, "merge", tmp_path / "first.zip")
    assert unfinished.numbers() == undisturbed
    results(unfinished, "export", "tiny", "--out", tmp_path / "second.zip")
    with zipfile.ZipFile(tmp_path / "second.zip") as archive:
        assert any(name.endswith("history.json") for name in archive.namelist())


def test_a_finished_result_under_a_wrong_name_is_not_overwritten(copy):
    ours, theirs = copy("done", "ours"), copy("done", "theirs")
    ours.work("seeds=[1]")
    misnamed = ours.store.result(ours.ids("seeds=[1]")[1]).replace(ours.store.result(ours.ids()[1]))
    content = misnamed.read_bytes()
    results(ours, "merge", theirs.store.root, expect=1)
    assert misnamed.read_bytes() == content
