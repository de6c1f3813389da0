"""Run the installed commands as a user does."""

import os
import subprocess
import sys
import time
from pathlib import Path

from support.startup.fork_client import COMMAND_VARIABLE

TINY_SINE = """
[dataset]
kind = "sine"

[model]
encoder = [{ kind = "linear", width = 16 }, { kind = "linear", width = 16 }]

[evaluation]
learned = [1, 2, 3]
streams = 3
tuning_streams = 2
train_samples = 16
test_samples = 10
representation_samples = 20

[pretrain.oml]
kind = "oml"
steps = 5

[online.sgd]
kind = "sgd"
lr_candidates = [0.003, 0.001]
"""


def command_line(name, *arguments):
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run(name, *arguments, expect=0, env=os.environ, **options):
    """Run a command to its end, and check its exit status and that it shows no traceback."""
    options["env"] = env | {COMMAND_VARIABLE: "1"}
    done = subprocess.run(
        command_line(name, *arguments), capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def write_spec(folder, text=TINY_SINE, name="tiny"):
    path = Path(folder) / f"{name}.toml"
    path.write_text(text, encoding="utf-8")
    return path


def wait_until(condition, what, seconds=180):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found
