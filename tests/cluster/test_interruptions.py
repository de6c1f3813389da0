"""No work is lost. The scenarios run side by side, because they mostly wait for SLURM."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs.project import EVALUATION, PATIENCE, PRETRAINING, Project
from oml_runner.run.jobs.locks import holding
from oml_runner.study.storage.status import read_status
from support.commands import TINY_SINE, wait_until
from support.fork_server import UNFORKED

# Unless a scenario says otherwise, only a signal makes a checkpoint.
RARE_CHECKPOINTS = f"checkpoint_seconds = 10000.0\n{TINY_SINE}"


def paused(project, label):
    fault = project.plant("pause", label, step=2)
    (job,) = project.submitted()
    project.await_pause(fault)
    return job, fault


def await_end(cluster, job):
    def ended():
        time.sleep(1)
        return job not in cluster.queue()

    wait_until(ended, f"job {job} ends", PATIENCE)


def lost_no_step(log):
    stopped = re.findall(r"stopped at step (\d+)", log)
    return int(stopped[-1]) > 2 and stopped == re.findall(r"resumed at step (\d+)", log)


def resumes_by_itself(project, cluster, label, job):
    await_end(cluster, job)
    assert project.states() == {"done"}
    assert lost_no_step(project.log(label))


def time_limit(project, cluster, label):
    # SLURM warns up to 30 s early, so one minute may be over before a busy machine has begun.
    project.profile(time_minutes=2, warning_seconds=20)
    job, _ = paused(project, label)
    resumes_by_itself(project, cluster, label, job)


def missed_warning(project, cluster, label):
    """The warning comes during a slow setup, when nothing is there to hear it."""
    slow_once = 'test -n "$SLURM_RESTART_COUNT" || sleep 35'
    project.profile(time_minutes=2, warning_seconds=90, stalled_requeues=20, setup=[slow_once])
    fault = project.plant("pause", label, step=2)
    (job,) = project.submitted()
    wait_until(lambda: "Requeueing" in job_log(project), "the job requeues itself", PATIENCE)
    assert "DUE TO TIME LIMIT" not in job_log(project)
    cluster.run("scancel", job)
    await_end(cluster, job)
    fault.unlink()
    project.profile()
    project.submit("--wait")


def job_log(project):
    return "".join(log.read_text() for log in project.store.jobs().glob("*/*_log.out"))


def signal_while_starting(project, cluster, label, name):
    """It comes while Python is still importing submitit."""
    project.environment["OML_TEST_SIGNAL"] = name
    (job,) = project.submitted()
    await_end(cluster, job)
    assert job_log(project).count("Requeueing") == 1
    assert project.states() == {"done"}


def preemption(project, cluster, label):
    project.profile(partition="scavenger" if cluster.accounting else "grace", memory_gb=40)
    job, _ = paused(project, label)
    cluster.run("sbatch", "--partition=urgent", "--mem=40G", "--output=/dev/null", "--wrap=true")
    resumes_by_itself(project, cluster, label, job)


def requeue(project, cluster, label):
    job, _ = paused(project, label)
    cluster.run("scontrol", "requeue", job)
    assert project.submitted() == []
    resumes_by_itself(project, cluster, label, job)


def scancel(project, cluster, label):
    job, _ = paused(project, label)
    cluster.run("scancel", job)
    await_end(cluster, job)
    assert project.status()[label]["cause"] == "cancelled"
    forget_ended_jobs(project)
    assert project.status()[label]["cause"] == "cancelled"
    project.submit("--wait")
    assert lost_no_step(project.log(label))


def kill_9(project, cluster, label):
    project.environment |= UNFORKED
    project.spec(f"checkpoint_seconds = 1e-9\n{TINY_SINE}")
    job, fault = paused(project, label)
    running = project.status()[label]
    assert (running["state"], running["job"], running["step"]) == ("running", job, 2)
    assert running["seconds_left"] > 0
    assert label == EVALUATION or running["loss"] > 0
    worker = read_status(project.store, project.id(label)).pid
    pool = int(Path(f"/proc/{worker}/stat").read_text().split()[3])
    os.kill(pool, signal.SIGSTOP)
    os.kill(worker, signal.SIGKILL)
    os.kill(pool, signal.SIGKILL)
    await_end(cluster, job)
    assert "killed" in project.status()[label]["cause"]
    fault.unlink()
    project.submit("--wait")
    assert "resumed at step 2" in project.log(label)


def no_progress(project, cluster):
    project.profile(time_minutes=1, warning_seconds=20, stalled_requeues=1)
    with holding(project.store.lock(project.id(PRETRAINING))):
        (job,) = project.submitted()
        await_end(cluster, job)
    assert project.status()[PRETRAINING]["cause"].startswith("time limit, with no progress in 2")


def out_of_memory(project, cluster):
    project.environment |= UNFORKED
    project.profile('[sbatch]\nacctg-freq = "task=1"', memory_gb=0.125)
    project.plant("pause", PRETRAINING)
    (job,) = project.submitted()
    await_end(cluster, job)
    assert project.status()[PRETRAINING]["cause"].startswith("out of memory")


def forget_ended_jobs(project):
    """As the controller does after five minutes."""
    project.wrap("squeue", 'exec "$REAL" "${@/--states=all/--all}"')


def test_disturbed_jobs_end_with_the_numbers_of_an_undisturbed_run(
    tmp_path, plain, accounted, subtests
):
    def start(scenario, cluster, *label):
        site = "accounting" if cluster.accounting else "no accounting"
        name = ", ".join([scenario.__name__, site, *label]).replace("/", " ")
        project = Project(tmp_path / name, RARE_CHECKPOINTS, **cluster.variables)
        return name, project, threads.submit(scenario, project, cluster, *label)

    undisturbed = Project(tmp_path / "undisturbed", **plain.variables)
    with ThreadPoolExecutor(max_workers=18) as threads:
        failing = [start(no_progress, plain), start(out_of_memory, accounted)]
        resuming = [start(missed_warning, plain, PRETRAINING)]
        resuming += [
            start(signal_while_starting, plain, PRETRAINING, name)
            for name in ("SIGTERM", "SIGUSR2")
        ]
        resuming += [
            start(scenario, cluster, label)
            for scenario in (time_limit, preemption, requeue, scancel, kill_9)
            for cluster, label in ((plain, PRETRAINING), (accounted, EVALUATION))
        ]
        undisturbed.submit("--wait")
    for name, _, outcome in failing:
        with subtests.test(name):
            outcome.result()
    for name, project, outcome in resuming:
        with subtests.test(name):
            outcome.result()
            assert project.numbers() == undisturbed.numbers()
