"""A user's working folder, with its specs, its profile and its results."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from oml_runner.io.dataset_info import DataPaths
from oml_runner.study.planning.plan import make_plan
from oml_runner.study.spec.study import expand
from oml_runner.study.storage.results import read_result
from oml_runner.study.storage.store import Store
from support.commands import TINY_SINE, command_line, run, wait_until, write_spec
from support.fork_server import STARTUP_FOLDER

PRETRAINING, EVALUATION = "oml seed=0", "oml/sgd seed=0"
ADAM = '\n[online.adam]\nkind = "adam"\nlr_candidates = [0.001]\n'
PATIENCE = 400


def with_seeds(count, text=TINY_SINE):
    return f"seeds = {list(range(count))}\n{text}"


def fault_variables(folder):
    """Return the variables under which workers meet the faults that are planted in `folder`."""
    startup = f"{Path(__file__).with_name('faults')}{os.pathsep}{STARTUP_FOLDER}"
    return {"PYTHONPATH": startup, "OML_TEST_FAULTS": str(folder)}


class Project:
    def __init__(self, folder, spec=TINY_SINE, **variables):
        self.folder = Path(folder)
        self.store = Store(self.folder / "results")
        for name in ("bin", "faults", "slurm"):
            (self.folder / name).mkdir(parents=True)
        self.environment = os.environ | {
            "PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            **fault_variables(self.folder / "faults"),
            **variables,
        }
        self.spec(spec)
        self.profile()

    def spec(self, text, name="tiny"):
        write_spec(self.folder, text, name)

    def profile(self, more="", **keys):
        keys = {"cpus": 1, "memory_gb": 2, "time_minutes": 20} | keys
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
        (self.folder / "slurm" / "site.toml").write_text("\n".join([*lines, more]))

    def wrap(self, command, script):
        """Put a shell script in front of a command. In it, `$REAL` is the command itself."""
        path = self.folder / "bin" / command
        path.write_text(f"#!/bin/bash\nREAL={shutil.which(command)}\n{script}\n")
        path.chmod(0o755)

    def unwrap(self, command):
        (self.folder / "bin" / command).unlink()

    def run(self, name, *arguments, expect=0):
        return run(name, *arguments, expect=expect, cwd=self.folder, env=self.environment)

    def start(self, name, *arguments):
        return subprocess.Popen(
            command_line(name, *arguments),
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def submit(self, *arguments, study="tiny", expect=0):
        return self.run("oml-run", f"{study}.toml", "--cluster", "site", *arguments, expect=expect)

    def submitted(self, *arguments, study="tiny"):
        """Submit, and return the ids of the new jobs."""
        return json.loads(self.submit("--json", *arguments, study=study).stdout)["job_ids"]

    def status(self, study="tiny"):
        """Each run's state, by label."""
        (report,) = json.loads(self.run("oml-jobs", "status", study, "--json").stdout)["studies"]
        return {entry["label"]: entry for entry in report["runs"]}

    def states(self, study="tiny"):
        return {entry["state"] for entry in self.status(study).values()}

    def plan(self, study="tiny"):
        return make_plan(expand(self.folder / f"{study}.toml"), self.store, DataPaths())

    def id(self, label):
        return next(r.id for unit in self.plan().units for r in unit.runs if r.label == label)

    def plant(self, fault, label, step=2):
        """Plant `pause`, `hang`, `raise` or `kill` after a run's `step` steps. Unlink to undo."""
        path = self.folder / "faults" / f"{self.id(label)}@{step}"
        path.write_text(fault)
        return path

    def await_pause(self, fault):
        wait_until(Path(f"{fault}.reached").exists, "the run pauses", PATIENCE)

    def log(self, label):
        return self.store.log(self.id(label)).read_text()

    def numbers(self):
        """Every bit of the evaluation's arrays."""
        arrays = read_result(self.store.result(self.id(EVALUATION))).arrays
        return {name: array.tobytes() for name, array in arrays.items()}
