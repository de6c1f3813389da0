"""`oml-jobs cancel` on local pools that don't stop when they are asked."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from jobs.project import PRETRAINING, Project, with_seeds
from oml_runner.cli.jobs import app
from oml_runner.run.jobs import processes
from oml_runner.run.jobs.ledger import POOL_VARIABLE, JobOrder, Ledger, Process
from oml_runner.run.jobs.locks import holding
from oml_runner.study.planning.work import WorkerOptions
from support.fork_server import UNFORKED

NAME = "oml-tiny-0000aaaa"
DEAF = """
import fcntl, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for name in sys.argv[1:]:
    fcntl.flock(lock := open(name, "ab"), fcntl.LOCK_EX)
print(flush=True)
time.sleep(600)
"""


def cancel(project, expect=0):
    words = ["cancel", "tiny", "--grace", "0.2", "--results", str(project.store.root)]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.stderr


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def deaf_process(*locks, **variables):
    command = [sys.executable, "-S", "-c", DEAF, *locks]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables) as process:
        try:
            process.stdout.readline()
            yield psutil.Process(process.pid)
        finally:
            process.kill()


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """A study, the lock of its pool, and a function that records the pool's pid."""
    monkeypatch.setattr(processes, "_DYING_SECONDS", 1.0)
    project = Project(tmp_path)
    plan, ledger = project.plan(), Ledger(project.store)
    project.store.write_manifest(plan.manifest)
    order = JobOrder(units=plan.units, settings=WorkerOptions(results=project.store.root))
    ledger.folder(NAME).mkdir(parents=True)

    def record(pid):
        ledger.add(NAME, "tiny", [order], process=Process(host=socket.gethostname(), pid=pid))

    return project, ledger.pool_lock(NAME), record


def test_a_hung_worker_is_killed_with_its_children_and_not_started_again(tmp_path):
    project = Project(tmp_path, with_seeds(2), **UNFORKED)
    fault = project.plant("hang", PRETRAINING)
    with project.start("oml-run", "tiny.toml", "--jobs", "1", "--device", "cpu") as pool:
        try:
            project.await_pause(fault)
            started = [
                psutil.Process(int(pid)) for pid in Path(f"{fault}.pids").read_text().split()
            ]
            assert list(map(is_alive, started)) == [True] * 3
            assert "cancelled 1 job" in cancel(project)
            assert not any(map(is_alive, started))
            assert pool.wait(60) == 130
        finally:
            fault.unlink()
            pool.kill()
    assert project.log(PRETRAINING).count("pretraining oml seed=0") == 1
    assert not project.store.log(project.id("oml seed=1")).exists()
    assert {entry["cause"] for entry in project.status().values()} == {"cancelled"}


def test_a_pool_that_hangs_itself_is_killed(listed):
    project, lock, record = listed
    with deaf_process(lock) as pool:
        record(pool.pid)
        cancel(project)
        assert not is_alive(pool)


def test_what_outlived_its_pool_is_killed_and_nothing_of_another_pool(listed):
    project, _, record = listed
    with (
        deaf_process(**{POOL_VARIABLE: NAME}) as orphan,
        deaf_process(**{POOL_VARIABLE: "oml-other-0000bbbb"}) as other,
    ):
        record(other.pid)
        assert "cancelled 1 job" in cancel(project)
        assert not is_alive(orphan)
        assert is_alive(other)


def test_a_pid_that_is_not_the_pools_gets_no_signal(listed):
    project, lock, record = listed
    with holding(lock), subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            record(bystander.pid)
            assert f"Can't stop process {bystander.pid}" in cancel(project, expect=1)
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_a_pool_that_cannot_be_killed_fails_the_command(listed, monkeypatch):
    project, lock, record = listed
    monkeypatch.setattr(psutil.Process, "kill", lambda _: None)
    with deaf_process(lock) as pool:
        record(pool.pid)
        said = cancel(project, expect=1)
    assert f"Couldn't end process {pool.pid}" in said
    assert "cancelled" not in said
