"""Make a worker pause or fail before a chosen step, so that no test depends on timing.

Python runs this file at start-up if its folder is on PYTHONPATH. The fault for step N of a run
is the content of the file `$OML_TEST_FAULTS/<run id>@N`.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import fork_client

fork_client.hand_over()


def _strike(fault, stop):
    with suppress(FileNotFoundError):
        match fault.read_text():
            case "raise":
                raise RuntimeError("a planted fault")
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "pause":
                Path(f"{fault}.reached").touch()
                while fault.exists() and not stop:
                    time.sleep(0.1)
            case "hang":
                _hang_with_children(fault)


def _hang_with_children(fault):
    """One child has none of the worker's environment, and the other has left it for init."""
    wait = 'while [ -e "$0" ]; do sleep 1; done'
    bare = subprocess.Popen(["sh", "-c", wait, fault], env={"PATH": os.environ["PATH"]})
    detach = ["sh", "-c", f"({wait}) > /dev/null & echo $!", fault]
    detached = int(subprocess.check_output(detach, start_new_session=True))
    Path(f"{fault}.pids").write_text(f"{os.getpid()} {bare.pid} {detached}")
    Path(f"{fault}.reached").touch()
    bare.wait()


def _install(faults):
    from oml_runner.run.worker.driver import Driver

    run = Driver.run

    def run_with_faults(driver):
        path, step = driver.checkpoint, driver.work.step
        run_id = path.parent.name if path.stem == "checkpoint" else path.stem

        def faulty_step():
            _strike(faults / f"{run_id}@{driver.work.progress()[0]}", driver.scope.stop)
            step()

        driver.work.step = faulty_step
        run(driver)

    Driver.run = run_with_faults


if "oml_runner.run.worker" in sys.orig_argv or "rerun" in sys.orig_argv:
    _install(Path(os.environ["OML_TEST_FAULTS"]))


def _signal_on_import(event, arguments):
    if event == "import" and arguments[0] == "submitit":
        signal.raise_signal(signal.Signals[os.environ["OML_TEST_SIGNAL"]])


_is_first_attempt = "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ
if "OML_TEST_SIGNAL" in os.environ and _is_first_attempt:
    sys.addaudithook(_signal_on_import)
