"""What an export keeps private, and what a stranger's results may run."""

import json
import shutil
import socket
import zipfile

import pytest
import torch
from typer.testing import CliRunner

from oml_runner import InputError, load_encoder
from oml_runner.cli import jobs
from oml_runner.run.housekeeping import privacy
from oml_runner.run.housekeeping.privacy import PrivateText
from oml_runner.run.jobs import one_run
from oml_runner.run.jobs.ledger import POOL_VARIABLE, JobOrder, Ledger, Process
from oml_runner.run.slurm.snapshot import Snapshot
from oml_runner.run.worker import checkpoints
from oml_runner.run.worker.stopping import StopRequest
from oml_runner.study.planning.work import WorkerOptions
from running.project import Project
from running.results_command import results

LAYER = """from torch import nn
{line}
class Mine(nn.Identity):
    def __init__(self, note: str = ""):
        super().__init__()
"""
SPEC = """
dataset.kind = "sine"
model.encoder = [{ kind = "linear", width = 8 }, { kind = "mine.py:Mine" }]
evaluation = { learned = [2], streams = 2, tuning_streams = 1, train_samples = 16 }
pretrain.plain = { kind = "pretraining", steps = 1 }
online.ridge.kind = "ridge"
"""
PRIVATE = ["/srv/people/m.curie", "mcurie7", "radium-box"]


def with_layer(folder, line=""):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(LAYER.format(line=line))
    return Project(folder, SPEC)


def with_note(note):
    return f"model.encoder=[{{kind='linear', width=8}}, {{kind='mine.py:Mine', note='{note}'}}]"


@pytest.fixture
def _marie(monkeypatch):
    monkeypatch.setenv("HOME", PRIVATE[0])
    monkeypatch.setattr(privacy, "this_user", lambda: PRIVATE[1])
    monkeypatch.setattr(socket, "gethostname", lambda: f"{PRIVATE[2]}.example.org")


@pytest.mark.usefixtures("_marie")
@pytest.mark.parametrize("text", [*PRIVATE, "/home/elsewhere"])
def test_private_text_in_own_code_is_refused_with_its_line_unless_allowed(tmp_path, text):
    project, archive = with_layer(tmp_path, f"# See {text}/notes."), tmp_path / "out" / "a.zip"
    project.work()
    said = results(project, "export", "tiny", "--out", archive, expect=2)
    assert f"{tmp_path / 'mine.py'}, line 2, holds {text!r}" in said
    assert not list(archive.parent.iterdir())
    results(project, "export", "tiny", "--out", archive, "--allow", text)


@pytest.mark.usefixtures("_marie")
def test_private_text_is_removed_from_descriptions_and_paths(tmp_path):
    project = with_layer(tmp_path)
    description = f"description='By {PRIVATE[1]} on {PRIVATE[2]}, in {PRIVATE[0]}/work'"
    project.work(description, with_note(f"/scratch/{PRIVATE[1]}"))
    results(project, "export", "tiny", "--weights", "--out", tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        whole = b"".join(map(archive.read, archive.namelist()))
    assert b"By anonymous on anonymous, in ~/work" in whole
    assert [text for text in PRIVATE if text.encode() in whole] == []


@pytest.mark.usefixtures("_marie")
@pytest.mark.parametrize("place", ["setting", "label", "starting weights", "state"])
def test_private_text_that_an_export_cannot_change_is_refused(tmp_path, place):
    project, start = with_layer(tmp_path), tmp_path / f"{PRIVATE[1]}.pt"
    if place == "starting weights":
        project.work()
        # torch stores the file's name within the file.
        torch.save(load_encoder(project.store.root, "plain", trust_code=True).state_dict(), start)
    override = {
        "state": "seeds=[0]",
        "setting": with_note(f"--from={PRIVATE[0]}/x"),
        "label": f"online.{PRIVATE[1]}.kind='ridge'",
        "starting weights": f"pretrain.plain.start_from='{start}'",
    }[place]
    project.work(override)
    if place == "state":
        stored = checkpoints.load(weights := project.store.weights(project.ids()[0]))
        stored["network"]["encoder.layers.1._extra_state"] = {"table": f"{PRIVATE[0]}/table.csv"}
        checkpoints.save(weights, stored)
    said = results(project, "export", "tiny", "--weights", "--out", tmp_path / "a.zip", expect=2)
    assert "which an export can't remove" in said
    assert not (tmp_path / "a.zip").exists()


@pytest.mark.parametrize(
    ("user", "text", "left"),
    [
        ("max", "y = x/max(a, b) + a/max_len + max", None),
        ("max", "/scratch/max/data, max@lab", "/scratch/anonymous/data, anonymous@lab"),
        ("runner", "oml-runner, https://example.org/home/page", None),
        ("marie", "Marie's marie_net, not marienbad", "anonymous's anonymous_net, not marienbad"),
        ("marie", r"C:\Users\m\x and /Users/m/x", r"~\x and ~/x"),
    ],
)
def test_names_are_told_from_ordinary_words(monkeypatch, user, text, left):
    monkeypatch.setenv("HOME", "/")
    monkeypatch.setattr(privacy, "this_user", lambda: user)
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    assert PrivateText().removed(text) == (left or text)


def jobs_command(project, *words):
    words = [*words, "--results", str(project.store.root)]
    return CliRunner().invoke(jobs.app, words, catch_exceptions=False)


@pytest.fixture
def strangers(tmp_path, monkeypatch):
    """A copy of someone's folder, whose code makes the file `ran` as it is imported."""
    author = with_layer(tmp_path / "author", f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    author.work()
    settings = WorkerOptions(results=author.store.root)
    order = JobOrder(units=author.plan().units, settings=settings)
    monkeypatch.setenv("OML_CACHE", str(tmp_path / "author's cache"))
    Ledger(author.store).add("oml-tiny-0000aaaa", "tiny", [order], process=Process(host="", pid=1))
    Ledger(author.store).pool_lock("oml-tiny-0000aaaa").touch()
    (tmp_path / "ran").unlink()
    reader = Project(tmp_path / "reader")
    shutil.copytree(author.store.root, reader.store.root)
    monkeypatch.setenv("OML_CACHE", str(tmp_path / "reader's cache"))
    monkeypatch.setenv(POOL_VARIABLE, "")
    monkeypatch.setattr(StopRequest, "listen", lambda _: None)
    monkeypatch.setattr(one_run.logging, "StreamHandler", one_run.logging.NullHandler)
    return reader


def test_a_folders_encoder_runs_its_code_only_when_trusted(strangers, tmp_path):
    with pytest.raises(InputError, match=r"mine\.py:Mine.*trust_code=True"):
        load_encoder(strangers.store.root, "plain")
    assert not (tmp_path / "ran").exists()
    load_encoder(strangers.store.root, "plain", trust_code=True)
    assert (tmp_path / "ran").exists()


def test_looking_after_a_strangers_folder_runs_none_of_it(strangers, tmp_path):
    results(strangers, "list")
    results(strangers, "export", "tiny", "--weights", "--out", tmp_path / "a.zip")
    for source in (tmp_path / "a.zip", strangers.store.root):
        results(Project(tmp_path / f"from {source.name}"), "merge", source)
    for words in (["status"], ["logs", "plain/ridge"], ["cancel", "tiny"]):
        assert json.loads(jobs_command(strangers, *words, "--json").stdout)
    assert results(strangers, "clean", "--yes")["deleted"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("way", ["flag", "started it"])
def test_rerun_runs_only_code_that_the_user_started_or_trusts(
    strangers, tmp_path, monkeypatch, way
):
    [result] = strangers.store.root.glob("runs/*.nc")
    result.unlink()
    words = ["rerun", "plain/ridge", "--device", "cpu"]
    refused = jobs_command(strangers, *words)
    assert (refused.exit_code, (tmp_path / "ran").exists()) == (2, False)
    assert "--trust-code" in refused.stderr
    if way == "started it":
        monkeypatch.setenv("OML_CACHE", str(tmp_path / "author's cache"))
    done = jobs_command(strangers, *words, *["--trust-code"] * (way == "flag"))
    assert (done.exit_code, result.exists()) == (0, True)


def test_a_record_that_names_another_folder_is_no_job(strangers):
    ledger = Ledger(strangers.store)
    ledger.folder("oml-tiny-0000aaaa").rename(ledger.folder("oml-tiny-0000bbbb"))
    assert ledger.read() == ([], [])


@pytest.mark.parametrize("name", ["sitecustomize.py", "oml_runner/errors/__init__.py"])
def test_jobs_are_not_started_in_a_snapshot_that_holds_other_code(project, name):
    snapshot = Snapshot(project.store)
    (planted := snapshot.folder / name).parent.mkdir(parents=True)
    planted.touch()
    with pytest.raises(InputError, match="no part of the runner"):
        snapshot.save()
