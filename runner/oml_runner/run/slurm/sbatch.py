"""Hand a script to SLURM through submitit."""

import os
import pkgutil
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError

from oml_runner.io.atomic import replacing
from oml_runner.run.jobs import slurm_commands as slurm
from oml_runner.run.jobs.ledger import this_user
from oml_runner.run.slurm.script import Script

_FIXES = {
    r"(?i)submit ?job|job submit limit|temporarily una|queue full": (
        "The site limits how many jobs may wait. If the queue is empty, lower array_size"
    ),
    r"(?i)(invalid|unknown|no) cluster|--cluster": "Check cluster: `sacctmgr show clusters`",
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


class Accepted(NamedTuple):
    id: str
    """The id of the whole array."""
    cluster: str | None


# Not AutoExecutor, which runs locally without a word where SLURM is missing.
class Executor(submitit.SlurmExecutor):
    def __init__(self, script: Script) -> None:
        super().__init__(script.folder, python=script.python)
        self.script = script
        self.accepted = Accepted("", None)
        self.update_parameters(**script.parameters())
        self.parameters["map_count"] = script.jobs if script.jobs > 1 else None

    @classmethod
    def affinity(cls) -> int:
        return 2  # A script can be shown where there is no SLURM.

    def _get_job_id_from_submission_command(self, string: bytes | str) -> str:  # type: ignore[override]
        said = string if isinstance(string, str) else string.decode(errors="replace")
        self.accepted = _accepted(said, self.script)
        return self.accepted.id

    def text(self) -> str:
        return self._make_submission_file_text(self.script.command, "")

    def send(self) -> Accepted:
        # Not map_array, which hands an array to a new executor without the method above.
        self._submit_command(self.script.command)
        return self.accepted


def _accepted(said: str, script: Script) -> Accepted:
    """Find the job in sbatch's answer, which a site's wrapper may have extended or reworded."""
    clusters = script.profile.clusters()
    if usual := re.findall(r"(?m)^Submitted batch job (\d+)(?: on cluster (\S+))?\s*$", said):
        return Accepted(usual[-1][0], usual[-1][1] or clusters)
    for listing in slurm.queued([script.folder.name], clusters, this_user()).values():
        return Accepted(listing.id.partition("_")[0], listing.cluster)
    if alone := re.fullmatch(r"(\d+)(?:;(\S+))?", said.strip()):
        return Accepted(alone[1], alone[2] or clusters)
    raise slurm.SlurmError(_explain(said))


def send(script: Script, results: Path, lock: int, entry_point: str) -> Accepted:
    """Submit jobs that call `entry_point`. sbatch inherits the descriptor `lock`."""
    executor = Executor(script)
    try:
        with _surroundings_of_sbatch(lock):
            accepted = executor.send()
    except FailedJobError as error:
        printed = getattr(error.__cause__, "output", None) or ""
        raise slurm.SlurmError(_explain(f"{printed}\n{error}")) from error
    except OSError as error:
        error.filename = error.filename or str(script.folder)
        if not executor.accepted.id:  # Part of the script may have been written.
            shutil.rmtree(script.folder, ignore_errors=True)
        raise
    for index in range(script.jobs):
        job_id = f"{accepted.id}_{index}" if script.jobs > 1 else accepted.id
        supply_call(script.folder, results, index, job_id, entry_point)
    return accepted


@dataclass(frozen=True)
class _ByName:
    """Unpickles as the function of this name, which may exist only in the job's snapshot."""

    name: str

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return pkgutil.resolve_name, (self.name,)


def supply_call(folder: Path, results: Path, index: int, job_id: str, entry_point: str) -> None:
    """Write the file that tells a job what to call. Its name needs the id that sbatch gives."""
    path = submitit.SlurmJob[None](folder, job_id).paths.submitted_pickle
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
def _surroundings_of_sbatch(lock: int) -> Iterator[None]:
    """Clean the environment, and make the lock standard input, which alone sbatch inherits.

    If this process is killed, sbatch then keeps the lock until its job is in the queue.
    """
    hidden = {name: os.environ.pop(name) for name in os.environ.keys() - slurm.clean_environment()}
    original = os.dup(0)
    os.dup2(lock, 0)
    try:
        yield
    finally:
        os.dup2(original, 0)
        os.close(original)
        os.environ.update(hidden)
