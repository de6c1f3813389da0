"""Jobs that run to their end."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import oml_runner
from jobs.project import ADAM, EVALUATION, PATIENCE, PRETRAINING, Project, with_seeds
from oml_runner.run.hardware import may_have_gpu
from oml_runner.run.jobs.ledger import Ledger
from oml_runner.study.storage.results import read_result
from own_code.study import FILES, OwnStudy
from support.commands import TINY_SINE, command_line, wait_until

HOLD = "[sbatch]\nhold = true"


def test_the_neutral_profile_runs_a_study_in_an_awkward_folder(tmp_path, cluster):
    project = Project(tmp_path, **cluster.variables)
    results = """50% d'été #1: "%x" $(id)"""
    command = (
        "oml-run",
        "tiny.toml",
        "--cluster",
        "slurm",
        "--device",
        "cpu",
        "--results",
        results,
    )
    assert "tiny: done" in project.run(*command, "--wait").stderr
    (log,) = (tmp_path / results).glob("jobs/*/*_log.out")
    assert "Loading pickle" in log.read_text()
    project.wrap("squeue", "exit 1")
    assert "nothing to do" in project.run(*command).stderr


@pytest.mark.parametrize("cluster", ["accounted"], indirect=True)
def test_packed_units_run_at_once_and_fail_alone(project, cluster):
    project.spec(with_seeds(2, TINY_SINE + ADAM))
    project.profile(tasks_per_job=2, memory_gb=4)
    pause = project.plant("pause", PRETRAINING)
    fault = project.plant("raise", "oml seed=1")
    (job,) = project.submitted()
    project.await_pause(pause)
    wait_until(lambda: project.status()["oml seed=1"]["state"] == "failed", "one unit fails")
    status = project.status()
    assert status[PRETRAINING]["state"] == "running"
    assert status["oml seed=1"]["cause"] == "RuntimeError: a planted fault"
    assert status["oml/adam seed=1"]["cause"].startswith("its pretraining failed: RuntimeError")
    shown = project.run("oml-jobs", "logs", "oml seed=1")
    assert "Traceback" in shown.stdout
    assert f"{job}_0_log.out" in shown.stderr

    fault.unlink()
    assert len(project.submitted()) == 1, "what has failed in a live job is not queued"
    pause.unlink()
    project.submit("--wait")
    wait_until(lambda: not cluster.queue(), "the jobs end")
    assert "JobState=FAILED" in cluster.run("scontrol", "show", "job", job)


def test_spread_evaluations_wait_in_the_queue_and_outlive_the_job_they_wait_for(project, cluster):
    project.spec(TINY_SINE + ADAM)
    project.profile(evaluations_per_task=1)
    pause = project.plant("pause", PRETRAINING)
    maker, follower = project.submitted()
    project.await_pause(pause)
    assert project.status()["oml/adam seed=0"]["reason"] == "Dependency"
    cluster.run("scancel", maker)
    wait_until(lambda: follower not in cluster.queue(), "the second job ends")
    states = {label: entry["state"] for label, entry in project.status().items()}
    assert states == {PRETRAINING: "done", EVALUATION: "failed", "oml/adam seed=0": "done"}
    assert "resumed at step 3" in project.log(PRETRAINING)


def test_an_arm_waits_in_the_queue_for_the_one_that_it_starts_from(project):
    project.spec(TINY_SINE + '[pretrain.tuned]\nkind = "oml"\nsteps = 1\nstart_from = "oml"')
    pause = project.plant("pause", PRETRAINING)
    assert len(project.submitted()) == 2
    project.await_pause(pause)
    assert project.status()["tuned seed=0"]["reason"] == "Dependency"
    pause.unlink()
    project.submit("--wait")
    assert project.log(PRETRAINING).count("pretraining oml") == 1


def test_a_queued_job_runs_the_code_and_the_spec_as_submitted(project, cluster, tmp_path):
    checkout = tmp_path / "checkout" / "oml_runner"
    shutil.copytree(Path(oml_runner.__file__).parent, checkout)
    with (checkout / "run" / "worker" / "stopping.py").open("a") as source:
        source.write("print('as submitted')\n")
    project.environment["PYTHONPATH"] = str(checkout.parent)
    project.profile(HOLD)
    (job,) = project.submitted()
    for source in checkout.rglob("*.py"):
        source.write_text("raise SystemExit('edited')")
    project.spec("edited")
    cluster.run("scontrol", "release", job)
    wait_until(lambda: not cluster.queue(), "the job ends")
    del project.environment["PYTHONPATH"]
    project.spec(TINY_SINE)
    assert project.states() == {"done"}
    assert "as submitted" in project.log(PRETRAINING)


def test_own_code_resumes_in_a_job_as_it_was_submitted(project, cluster, tmp_path):
    calm = OwnStudy(tmp_path / "calm").with_files()
    project.spec(calm.text)
    study = OwnStudy(project.folder).with_files()
    # A job has its own working folder, and a path in own code must still lead to this file.
    study.write("zero.txt", "0")
    study.edit(
        "learner.py", "self.margin = margin", "self.margin = margin + int(open('zero.txt').read())"
    )
    project.profile(HOLD)
    (job,) = project.submitted()
    (submission,) = Ledger(project.store).read()[0]
    _, evaluation = submission.jobs[0]
    pause = project.folder / "faults" / f"{evaluation}@2"
    pause.write_text("pause")
    for name in FILES:
        study.write(name, "raise SystemExit('edited')")
    cluster.run("scontrol", "release", job)
    project.await_pause(pause)
    cluster.run("scontrol", "requeue", job)
    wait_until(lambda: "stopped at" in study.log(evaluation), "the run checkpoints")
    pause.unlink()
    wait_until(lambda: not cluster.queue(), "the job ends", PATIENCE)
    assert project.states() == {"done"}
    assert "resumed at step" in study.log(evaluation)
    found = read_result(project.store.result(evaluation)).arrays
    np.testing.assert_equal(dict(found), dict(calm.scores()))


def test_a_command_killed_while_sbatch_is_under_way_is_finished_by_the_next(project, cluster):
    project.wrap("sbatch", 'kill -9 $PPID; sleep 4; exec "$REAL" "$@" >/dev/null')
    project.submit(expect=-signal.SIGKILL)
    project.unwrap("sbatch")
    assert project.submitted("--wait") == []


def test_submitting_from_inside_an_array_job(project, cluster):
    inner = shlex.join(command_line("oml-run", "tiny.toml", "--cluster", "site", "--wait"))
    outer = ["--wait", "--array=3", "--mem-per-cpu=1G", "--ntasks=2", "--gres=gpu:1"]
    log = project.folder / "outer.log"
    cluster.run("sbatch", *outer, f"--chdir={project.folder}", f"--output={log}", "--wrap", inner)
    assert project.states() == {"done"}


def test_weights_that_have_rotted_are_trained_again(project):
    project.submit("--wait")
    weights = project.store.weights(project.id(PRETRAINING))
    content = bytearray(weights.read_bytes())
    content[content.index(b"format_version")] ^= 1
    weights.write_bytes(content)
    wait_until(lambda: project.submitted(), "the first job has ended, and another is submitted")
    wait_until(lambda: not project.plan().unfinished(), "the weights are sound")


def test_real_omniglot_reaches_a_job_through_the_cache(project, real_omniglot):
    project.environment["OML_CACHE"] = os.environ["OML_CACHE"]
    flags = ["--smoke", "--only", "scratch", "--cluster", "slurm", "--device", "cpu", "--wait"]
    done = project.run("oml-run", "omniglot_laptop", *flags, "--data", real_omniglot)
    assert "omniglot_laptop-smoke: done" in done.stderr


def test_a_gpu_job_that_finds_no_gpu_fails_and_says_so(project):
    if may_have_gpu():
        pytest.skip("this machine has a GPU")
    project.profile(gres="gpu:1")
    message = project.submit("--wait", expect=1).stderr
    assert "Failed (2): no GPU" in message
    assert "--device cpu" in message


def test_an_estimate_runs_as_one_short_job_and_leaves_the_study_new(project):
    project.spec(with_seeds(3))
    project.profile(time_minutes=600, tasks_per_job=2)
    done = project.submit("--estimate")
    assert "With 2 at a time" in done.stdout
    (log,) = project.store.root.glob("jobs/*/*_log.out")
    assert done.stdout in log.read_text()
    (script,) = log.parent.glob("*_submission.sh")
    assert "--time=30" in script.read_text()
    assert project.plan().counts()["pretrainings"]["new"] == 3
    assert len(project.submitted()) == 2


def test_a_failed_setup_line_fails_the_job(project):
    project.profile(setup=["export WORD=cuda", "test $WORD = rocm"])
    assert "setup failed: test $WORD = rocm" in project.submit("--wait", expect=1).stderr


def test_ctrl_c_ends_the_waiting_and_not_the_jobs(project, cluster):
    project.profile(HOLD)
    with project.start("oml-run", "tiny.toml", "--cluster", "site", "--wait") as waiting:
        assert any("2 queued" in line for line in waiting.stderr)
        waiting.send_signal(signal.SIGINT)
        assert "oml-jobs cancel tiny" in waiting.stderr.read()
    assert waiting.returncode == 130
    assert len(cluster.queue()) == 1
