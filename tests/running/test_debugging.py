"""`oml-run --pdb`, and what a breakpoint does without it."""

import fcntl
import os
import pty
import select
import subprocess
import termios

import pytest
from typer.testing import CliRunner

from oml_runner.cli.run import app
from support.commands import command_line

LEARNER = """\
import torch
from torch import nn


class Mine(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.steps, self.outputs = 0, outputs
        {building}

    def learn(self, inputs, targets):
        self.steps += 1
        {learning}
        self.last = targets

    def predict(self, inputs):
        return torch.zeros(len(inputs), self.outputs)
"""
METHOD = """\
from oml_runner import Oml


class Mine(Oml):
    def loss(self, step):
        number = step.number
        {}
        return super().loss(step)
"""
OWN_LEARNER = "--set", "online.mine.kind=learner.py:Mine"
OWN_METHOD = "--set", "pretrain.mine={ kind = 'method.py:Mine', steps = 3 }"


@pytest.fixture(autouse=True)
def _at_home(project, monkeypatch):
    monkeypatch.chdir(project.spec.parent)
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    monkeypatch.setenv("HOME", str(project.folder))


def write_learner(project, building="pass", learning="pass"):
    (project.folder / "learner.py").write_text(LEARNER.format(building=building, learning=learning))


def write_method(project, line):
    (project.folder / "method.py").write_text(METHOD.format(line))


def debugged(project, *flags, typed=(), expect=0):
    """Return all that the command shows when these lines are typed."""
    arguments = list(map(str, project.arguments("--pdb", *flags)))
    lines = "".join(f"{line}\n" for line in typed)
    done = CliRunner().invoke(app, arguments, input=lines, catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done.output


def test_a_conversation_at_a_terminal(project):
    lines = (
        "print('hello')",
        "breakpoint()",
        "print('asleep')",
        "while True: __import__('time').sleep(0.1)",
    )
    write_method(project, "\n        ".join(lines))
    ours, theirs = pty.openpty()

    def until(text):
        seen = ""
        while text not in seen:
            assert select.select([ours], [], [], 100)[0], seen
            seen += os.read(ours, 4096).decode(errors="replace")
        return seen

    def typed(line, answer="(Pdb) "):
        os.write(ours, line.encode())
        return until(answer)

    command = command_line("oml-run", *project.arguments("--pdb", *OWN_METHOD, "--only", "mine"))
    with subprocess.Popen(
        command,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"TMPDIR": str(project.folder)},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    ) as process:
        try:
            os.close(theirs)
            shown = until("(Pdb) ")
            assert "hello" in shown
            assert f"{project.folder}/method.py(9)loss()" in shown
            assert "-> print('asleep')" in shown
            assert "42" in typed("p number + 42\n")
            typed("continue\n", "asleep\r\n")
            os.write(ours, b"\x03")
            process.wait(100)
        finally:
            process.kill()
            os.close(ours)
    assert process.returncode == 130
    assert not project.store.root.exists()
    assert not list(project.folder.glob("oml-pdb-*"))


def test_it_evaluates_again_on_finished_weights_and_writes_nothing(project):
    write_learner(project, learning="print('step', self.steps)")
    assert project.work(OWN_LEARNER[1]) == [0]
    before = project.stamps()
    shown = debugged(project, *OWN_LEARNER)
    assert "step 6" in shown
    assert "evaluating oml/sgd" in shown
    assert "pretraining oml" not in shown
    assert project.stamps() == before


def test_damaged_weights_are_trained_again_but_not_replaced(project):
    project.work()
    weights = project.store.weights(project.ids()[0])
    content = bytearray(weights.read_bytes())
    content[len(content) // 2] ^= 1
    weights.write_bytes(content)
    assert "pretraining oml" in debugged(project)
    assert weights.read_bytes() == content


def test_a_breakpoint_works_in_planning_and_quitting_ends_all(project):
    write_learner(project, learning="breakpoint()")
    shown = debugged(project, *OWN_LEARNER, "--smoke", typed=["p self.steps + 41", "step", "quit"])
    assert "learner.py(14)learn()\n-> self.last = targets\n(Pdb) 42\n" in shown
    assert shown.count("(Pdb) ") == 3
    assert not any(word in shown for word in ("pretraining", "Traceback", "Error"))


def test_a_file_that_is_read_at_the_prompt_is_no_input_of_the_run(project):
    write_method(project, "if number == 1: breakpoint()")
    (project.folder / "notes.txt").write_text("a note")
    typed = ["import pathlib", "p pathlib.Path('notes.txt').read_text()", "continue"]
    shown = debugged(project, *OWN_METHOD, "--only", "mine", typed=typed)
    assert "'a note'" in shown
    assert "tiny: every run has ended well" in shown


def test_an_exception_in_a_library_stops_in_the_users_frame(project):
    write_method(project, "if number == 2: __import__('json').loads('{')")
    shown = debugged(project, *OWN_METHOD, "--only", "mine", typed=["p number + 40"], expect=1)
    assert "method.py(7)loss()\n" in shown
    assert "(Pdb) 42\n" in shown
    assert "Failed: method.py, line 7, in loss: JSONDecodeError" in shown
    assert not project.store.root.exists()


def test_an_exception_in_planning_stops_there_too(project):
    write_learner(project, building="1 / self.steps")
    shown = debugged(project, *OWN_LEARNER, typed=["p features", "quit"], expect=2)
    assert "learner.py(9)__init__()\n-> 1 / self.steps\n(Pdb) 16\n" in shown


def test_a_mistake_in_the_spec_opens_no_prompt(project):
    assert "(Pdb)" not in debugged(project, "--set", "pretrain.oml.stepz=1", expect=2)


@pytest.mark.parametrize(
    "flag",
    [
        *("--cluster=slurm", "--dry-run", "--estimate", "--json"),
        *("--jobs=2", "--tensorboard", "--with-weights", "--wait"),
    ],
)
def test_flags_that_make_no_sense_with_it_are_refused(project, flag):
    assert f"doesn't go with {flag.partition('=')[0]}." in debugged(project, flag, expect=2)


def test_without_it_a_breakpoint_fails_its_run_and_names_the_flag(project):
    advice = "a breakpoint was reached. Remove it, or add --pdb to oml-run"
    write_learner(project, learning="breakpoint()")
    done = project.oml_run(*OWN_LEARNER, expect=1)
    assert f"Failed: oml/mine seed=0: learner.py, line 13, in learn: {advice}\n" in done.stderr
    assert not any(word in done.stdout + done.stderr for word in ("BdbQuit", "(Pdb)"))

    write_learner(project, building="breakpoint()")
    refused = CliRunner().invoke(app, list(map(str, project.arguments(*OWN_LEARNER))))
    assert refused.exit_code == 2
    assert f"learner.py, line 9, in __init__: {advice}" in refused.output
