"""However a local study is interrupted, the same command ends with the same numbers."""

import os
import signal
import subprocess
from contextlib import suppress

import filelock
import pytest

from jobs.project import fault_variables
from oml_runner.study.storage.status import read_status
from running.project import Project, on_one_core
from support.commands import TINY_SINE, command_line, wait_until

# With a checkpoint after every step, an interruption is likely to come while one is written.
LONG = "checkpoint_seconds = 1e-9\n" + TINY_SINE.replace("steps = 5", "steps = 60")


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("uninterrupted"), LONG)
    assert project.work() == [0]
    return project.numbers()


@pytest.fixture
def start(tmp_path):
    """Start `oml-run` in a process group of its own, as a shell does."""
    commands = []

    def started(project):
        command = subprocess.Popen(
            command_line("oml-run", *project.arguments()),
            env=os.environ | fault_variables(tmp_path),
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=on_one_core,
        )
        commands.append(command)
        return command

    yield started
    for command in commands:
        if command.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
            command.communicate()


# How to interrupt a command and its worker, then the exit status and a part of the message.
INTERRUPTIONS = {
    "ctrl-c": (lambda command, _: os.killpg(command, signal.SIGINT), 130, "same command resumes"),
    "kill worker": (lambda _, worker: os.kill(worker, signal.SIGKILL), 1, "SIGKILL"),
    "kill command": (lambda command, _: os.kill(command, signal.SIGKILL), -9, ""),
    "kill both": (lambda command, _: os.killpg(command, signal.SIGKILL), -9, ""),
}


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_the_same_command_resumes_to_the_same_numbers(project, start, uninterrupted, how, tmp_path):
    project.text = LONG
    interrupt, exit_status, message = INTERRUPTIONS[how]
    store, (parent, evaluation) = project.store, project.ids()
    for run_id, checkpoint, late_step in (
        (parent, store.pretraining_checkpoint(parent), 50),
        (evaluation, store.evaluation_checkpoint(evaluation), 2),
    ):
        # However late the interruption comes, the run hasn't finished.
        (pause := tmp_path / f"{run_id}@{late_step}").write_text("pause")
        command = start(project)
        wait_until(checkpoint.exists, "the run has a checkpoint")
        interrupt(command.pid, read_status(store, run_id).pid)
        said = command.communicate()[1]
        assert command.returncode == exit_status, said
        assert message in said
        assert "Traceback" not in said
        # The lock is free only when no orphan trains on.
        with filelock.FileLock(store.lock(run_id), timeout=120):
            assert run_id in project.plan().unfinished()
        pause.unlink()
    project.oml_run("--set", "checkpoint_seconds=60")
    assert all("resumed at step" in project.log(run_id) for run_id in (parent, evaluation))
    assert project.numbers() == uninterrupted
    assert not project.stamps("**/*.pt.*.partial")
    assert list(project.stamps("**/*.pt")) == [store.weights(parent)]


def test_two_commands_at_once_make_each_run_once(project, start, undisturbed):
    parent, evaluation = project.ids()
    project.store.create()
    # Both commands plan the same work, and their workers meet at the lock.
    with filelock.FileLock(project.store.lock(parent)):
        commands = [start(project), start(project)]
        wait_until(lambda: project.log(parent).count("waiting for") == 2, "both workers wait")
        assert not project.store.weights(parent).exists()
    for command in commands:
        said = command.communicate()[1]
        assert command.returncode == 0, said
    assert project.log(parent).count("pretraining oml") == 1
    assert project.log(evaluation).count("evaluating oml") == 1
    assert project.numbers() == undisturbed
