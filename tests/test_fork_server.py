"""A forked process is to the tests what a new one would be."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.commands import wait_until
from support.fork_server import UNFORKED
from support.startup.fork_client import COMMAND_VARIABLE, SERVER_VARIABLE

PROGRAM = """
import os, sys
print("torch" in sys.modules, os.getpid(), os.getppid(), os.environ["WORD"], *os.listdir())
sys.stdout.flush()
sys.exit(int(input()) + int(sys.argv[1]))
"""


@pytest.fixture
def start(tmp_path):
    if not os.environ.get(SERVER_VARIABLE):
        pytest.skip("needs the fork server")
    (tmp_path / "program.py").write_text(PROGRAM)

    def started(**variables):
        return subprocess.Popen(
            [sys.executable, "program.py", "3"],
            cwd=tmp_path,
            env=os.environ | {COMMAND_VARIABLE: "1", "WORD": "word"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    return started


@pytest.mark.parametrize("variables", [{}, UNFORKED, {"PYTHONHASHSEED": "7"}])
def test_only_torch_tells_a_fork_from_a_new_process(start, variables):
    # This import sets a variable, which mustn't keep later processes from being forked.
    import torch._dynamo  # noqa: F401

    with start(**variables) as process:
        has_torch, _, *seen = process.communicate("4\n")[0].split()
    assert has_torch == str(not variables)
    assert (seen, process.returncode) == ([str(os.getpid()), "word", "program.py"], 7)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("target", ["fork", "stand-in"])
def test_a_signal_to_either_ends_both(start, number, target):
    with start() as process:
        fork = int(process.stdout.readline().split()[1])
        assert fork != process.pid
        os.kill(fork if target == "fork" else process.pid, number)
        assert process.wait() == -number
        wait_until(lambda: not psutil.pid_exists(fork), "the fork has ended")
