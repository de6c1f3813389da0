"""`oml-jobs` on runs that this machine makes."""

import json
import shutil
from contextlib import contextmanager

import pytest

from jobs.project import ADAM, EVALUATION, PRETRAINING, Project, with_seeds
from support.commands import TINY_SINE, wait_until

LOCAL = ("oml-run", "tiny.toml", "--jobs", "1", "--device", "cpu")


@contextmanager
def paused_pool(project):
    fault = project.plant("pause", PRETRAINING)
    with project.start(*LOCAL) as pool:
        try:
            project.await_pause(fault)
            yield pool
        finally:
            pool.terminate()
            pool.communicate()


@pytest.fixture(scope="module")
def _after_failures(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("failures"), TINY_SINE + ADAM)
    project.plant("raise", EVALUATION)
    project.plant("kill", "oml/adam seed=0")
    project.run(*LOCAL, expect=1)
    return project


@pytest.fixture
def failed(_after_failures, tmp_path):
    """A pretraining that is done, an evaluation that raised, and one that was killed."""
    project = Project(tmp_path, TINY_SINE + ADAM)
    shutil.copytree(_after_failures.store.root, project.store.root)
    return project


def test_status_counts_each_arm_and_gives_each_failure_its_cause(failed):
    lines = failed.run("oml-jobs", "status").stdout.splitlines()
    assert [line.split() for line in lines[:3]] == [
        ["tiny", "done", "running", "queued", "failed", "new"],
        ["oml", "(pretraining)", "1", "0", "0", "0", "0"],
        ["oml/sgd", "0", "0", "0", "1", "0"],
    ]
    assert "Failed (1): RuntimeError: a planted fault" in lines
    assert "out of memory" in failed.status()["oml/adam seed=0"]["cause"]


def test_status_reports_divergence(tmp_path):
    project = Project(tmp_path, TINY_SINE.replace("steps = 5", "steps = 5\ninner_lr = 1e30"))
    project.run(*LOCAL, expect=1)
    status = project.status()
    assert "diverged" in status[PRETRAINING]["cause"].lower()
    assert status[EVALUATION]["cause"].startswith("its pretraining failed")


def test_logs_finds_a_run_by_id_prefix_or_label(failed):
    for name in (failed.id(EVALUATION)[:6], EVALUATION, "oml/sgd"):
        assert "RuntimeError: a planted fault" in failed.run("oml-jobs", "logs", name).stdout
    shown = json.loads(failed.run("oml-jobs", "logs", "oml", "--json").stdout)
    assert list(shown["logs"].values()) == [failed.log(PRETRAINING)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["logs", "seed=0"], "fits 3 runs"),
        (["logs", "oml/sdg"], "Did you mean 'oml/sgd'"),
        (["status", "tinny"], "Did you mean 'tiny'"),
        (["cancel", "../tiny"], "no study called"),
        (["status", "--results", "elsewhere"], "holds no study"),
        (["rerun", "oml/sgd", "--device", "tpu"], "choose from"),
    ],
)
def test_bad_input_gets_one_message(failed, arguments, message):
    assert message in failed.run("oml-jobs", *arguments, expect=2).stderr


def test_a_damaged_file_is_named_and_hides_nothing_else(failed):
    failed.store.manifest("broken").write_text("{")
    failed.store.weights(failed.id(PRETRAINING)).write_text("cut short")
    shown = failed.run("oml-jobs", "status")
    assert "broken.json is damaged" in shown.stderr
    assert "weights.pt can't be read" in shown.stdout


def test_rerun_repeats_one_run_in_the_foreground_without_its_spec(failed):
    (failed.folder / "tiny.toml").unlink()
    assert "evaluating oml/sgd seed=0" in failed.run("oml-jobs", "rerun", "oml/sgd").stderr
    status = failed.status()
    assert (status[EVALUATION]["state"], status["oml/adam seed=0"]["state"]) == ("done", "failed")
    assert "done already" in failed.run("oml-jobs", "rerun", "oml/sgd").stderr


def test_a_live_pool_is_watched_and_cancelled(tmp_path):
    project = Project(tmp_path, with_seeds(2))
    with (
        paused_pool(project) as pool,
        project.start("oml-jobs", "status", "--watch", "--json") as watch,
    ):
        (first,) = json.loads(watch.stdout.readline())["studies"]
        plan = json.loads(project.run(*LOCAL, "--dry-run", "--json").stdout)
        project.run("oml-jobs", "cancel", "tiny")
        assert pool.wait(60) == 130
        (last,) = json.loads(watch.stdout.readlines()[-1])["studies"]
    assert first["pretrainings"] == {"done": 0, "running": 1, "queued": 1, "failed": 0, "new": 0}
    assert plan["evaluations"] == {"new": 0, "queued": 2, "done": 0}
    assert {entry["cause"] for entry in last["runs"]} == {"cancelled"}
    assert "stopped at step 3" in project.log(PRETRAINING)


def test_a_killed_pool_is_not_shown_as_running(tmp_path):
    project = Project(tmp_path)
    with paused_pool(project) as pool:
        pool.kill()
    wait_until(lambda: project.states() == {"failed"}, "the worker notices")
    assert project.status()[PRETRAINING]["cause"] == "interrupted"
