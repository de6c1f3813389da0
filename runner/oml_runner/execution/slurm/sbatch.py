"""Hand a script to SLURM through submitit. Nothing else imports submitit."""

import os
import pkgutil
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from oml_runner.execution.slurm import commands as slurm
from oml_runner.execution.slurm.job import run_job
from oml_runner.execution.slurm.script import Script
from oml_runner.storage.atomic import replacing

_FIXES = {
    r"(?i)submit ?job|job submit limit|temporarily una|queue full": (
        "The site limits how many jobs may wait. If the queue is empty, lower array_size"
    ),
    r"(?i)invalid account": "Check account and partition: `sacctmgr show assoc user=$USER`",
    r"(?i)partition": "Check partition: `sinfo -s` lists them",
    r"(?i)time limit|wall": "Lower time_minutes",
    r"(?i)qos": "Check qos: `sacctmgr show qos`",
    r"(?i)gres|gpu": "Check gpus_per_node or gres: `sinfo -o '%P %G'`",
    r"(?i)memory": "Lower memory_gb",
    r"(?i)feature": "Check constraint: `sinfo -o '%P %f'`",
    r"(?i)node configuration|processors|cpu": "Ask for fewer GPUs or cpus, or less memory_gb",
    r"(?i)job array": "Lower array_size",
    r"(?i)option": "Check the options under [sbatch]",
}


class _Preview(submitit.SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # A script can be shown where there is no SLURM.

    def text(self, jobs: int) -> str:
        self.parameters["map_count"] = jobs if jobs > 1 else None
        return self._make_submission_file_text(self._submitit_command_str, "")


def text_of(script: Script) -> str:
    preview = _Preview(script.folder, python=script.python)
    preview.update_parameters(**script.parameters())
    return preview.text(script.jobs)


def send(
    script: Script, results: Path, lock: int, job: Callable[[str, str, int], None] = run_job
) -> str:
    """Submit the jobs and return SLURM's id for them all. sbatch inherits the descriptor `lock`."""
    # Not AutoExecutor, which runs locally without a word where SLURM is missing.
    executor = submitit.SlurmExecutor(script.folder, python=script.python)
    executor.update_parameters(**script.parameters())
    arguments = ([str(results)] * script.jobs, [script.folder.name] * script.jobs)
    try:
        with _environment(slurm.clean_environment()), _standard_input(lock):
            jobs = executor.map_array(job, *arguments, range(script.jobs))
    except (FailedJobError, FailedSubmissionError) as error:
        raise slurm.SlurmError(_explain(str(error))) from error
    return jobs[0].job_id.partition("_")[0]


@dataclass(frozen=True)
class _ByName:
    """Unpickles as the function of this name, which may exist only in the job's snapshot."""

    name: str

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return pkgutil.resolve_name, (self.name,)


def supply_call(folder: Path, results: Path, index: int, job_id: str, entry_point: str) -> None:
    """Write the file that tells a job what to call, which submitit does only after sbatch."""
    path = submitit.SlurmJob[None](folder, job_id).paths.submitted_pickle
    if not path.exists():
        function: Any = _ByName(entry_point)
        call = submitit.helpers.DelayedSubmission(function, str(results), folder.name, index)
        with replacing(path, durable=False) as temporary:
            call.dump(temporary)


def _explain(refusal: str) -> str:
    lines = [re.sub(r"^sbatch: (error: )?", "", line).strip(" .") for line in refusal.splitlines()]
    said = "; ".join(filter(None, lines)) or "it gave no reason"
    fix = next((fix for pattern, fix in _FIXES.items() if re.search(pattern, said)), None)
    return f"sbatch refused: {said}." + (f"\n{fix}." if fix else "")


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in set(os.environ) - set(variables)}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def _standard_input(descriptor: int) -> Iterator[None]:
    """Standard input is the only descriptor that submitit lets sbatch inherit.

    If this process is killed, sbatch then keeps the lock until its job is in the queue.
    """
    original = os.dup(0)
    os.dup2(descriptor, 0)
    try:
        yield
    finally:
        os.dup2(original, 0)
        os.close(original)
