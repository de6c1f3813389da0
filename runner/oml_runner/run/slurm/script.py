"""What an array's sbatch script says, as the parameters of submitit's executor."""

import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oml_runner.core.errors import InputError
from oml_runner.run.jobs.causes import ATTEMPT_MARK
from oml_runner.run.slurm.entry import STARTED_VARIABLE
from oml_runner.run.slurm.profile import Profile

# Sites have their users set these. All other SBATCH_ variables are dropped.
_FROM_ENVIRONMENT = ("account", "partition", "qos", "reservation")


def check_results_path(root: Path) -> None:
    """Refuse what neither SLURM's nor submitit's file name patterns can escape."""
    if found := re.search(r"\\|%[jtAa]|[\x00-\x1f]", str(root)):
        raise InputError(
            f"--results {root}: SLURM can't write logs to a path that holds {found[0]!r}. "
            "Name another folder, or a symbolic link to this one."
        )


@dataclass(frozen=True)
class Script:
    profile: Profile
    folder: Path
    """The submission's folder, whose name is the jobs' name."""
    code: Path
    jobs: int
    after: Sequence[str] = ()
    """Jobs that should end first."""

    @property
    def python(self) -> str:
        return self.profile.python or shlex.quote(sys.executable)

    @property
    def command(self) -> str:
        # Until Python can note it, the warning before the time limit would kill the job.
        shield = """sh -c 'trap "" USR2; exec "$@"' sh"""
        entry = f"-u -m oml_runner.run.slurm.entry {shlex.quote(str(self.folder))}"
        return f"{shield} {self.python} {entry}"

    def parameters(self) -> dict[str, Any]:
        profile = self.profile
        job = "%A_%a" if self.jobs > 1 else "%j"
        log = f"{str(self.folder).replace('%', '%%')}/{job}_0_log.out"
        return {
            "job_name": self.folder.name,
            "time": profile.time_minutes,
            "ntasks_per_node": 1,
            "cpus_per_task": profile.cpus,
            "mem": profile.memory_gb and f"{math.ceil(profile.memory_gb * 1024)}M",
            "gpus_per_node": profile.gpus_per_node,
            "gres": profile.gres,
            "constraint": profile.constraint,
            "array_parallelism": profile.array_parallelism or self.jobs,
            "stderr_to_stdout": True,
            # submitit's own wckey is refused where keys are enforced.
            "wckey": None,
            "additional_parameters": self._options() | {"output": log},
            "setup": self._setup(),
            # Not every SLURM passes the job's cores and environment on to srun.
            "srun_args": [f"--cpus-per-task={profile.cpus}", "--export=ALL"]
            + ([f"--output={log}"] if "%%" in log else []),
        }

    def _options(self) -> dict[str, str | int | bool]:
        profile = self.profile
        options = profile.options()
        for name in _FROM_ENVIRONMENT:
            value = getattr(profile, name, None) or os.environ.get(f"SBATCH_{name.upper()}")
            if value and value.isprintable():
                options.setdefault(name, value)
        options.pop("cluster", None)
        if clusters := profile.clusters():
            options["clusters"] = clusters
        options["signal"] = f"USR2@{profile.warning_seconds}"
        if "no-requeue" not in options:
            options["requeue"] = True
        if self.after:
            # After any end, because a job makes the representation itself if it is still missing.
            dependencies = [options.get("dependency"), ":".join(["afterany", *self.after])]
            options["dependency"] = ",".join(str(entry) for entry in dependencies if entry)
        return options

    def _setup(self) -> list[str]:
        return [
            f"echo {shlex.quote(ATTEMPT_MARK)}",
            f"export {STARTED_VARIABLE}=$(date +%s)",
            """trap 'echo "setup failed: $BASH_COMMAND"; exit 1' ERR""",
            *self.profile.setup,
            f"cd {shlex.quote(str(self.code))}",
            'export PYTHONPATH=".${PYTHONPATH:+:$PYTHONPATH}"',
            "trap - ERR",
        ]
