"""SLURM's client commands, apart from sbatch."""

import os
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from oml_runner.errors import OmlError

FINAL_STATES = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
"""Any other state, also one that a later SLURM adds, means that the job may still run."""

_TIMEOUT_SECONDS = 120
_IDS_PER_COMMAND = 500
_STEERING = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SUBMITIT_")
_ALLOCATED = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class SlurmError(OmlError):
    """A SLURM command failed, so nothing is known of what it was asked."""


class Listing(NamedTuple):
    id: str
    state: str
    reason: str


Listings = dict[tuple[str, int], Listing]
"""By job name and array index. A plain job has index 0."""


def clean_environment() -> dict[str, str]:
    """This environment without what would steer a command, or leak from an enclosing job."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _CONNECTION or not (name.startswith(_STEERING) or name in _ALLOCATED)
    }


def queued(names: Collection[str]) -> Listings:
    """The jobs of these names that the controller knows, which includes those that just ended."""
    # By name, because an id is unknown after a kill, an error once purged, and reused in the end.
    options = ["--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r|%j"]
    listings: Listings = {}
    for some in _batches(sorted(names)):
        listings |= _parse(_run("squeue", *options, f"--name={','.join(some)}"))
    return listings


def accounted(ids: Collection[str]) -> Listings:
    """What accounting remembers of these jobs. Nothing, on a site that has none."""
    options = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,Reason,JobName"]
    listings: Listings = {}
    try:
        for some in _batches(sorted(ids)):
            listings |= _parse(_run("sacct", *options, f"--jobs={','.join(some)}"))
    except SlurmError:
        return {}
    return listings


def array_limit() -> int | None:
    """The most jobs that this site takes in one array, if it will say."""
    try:
        config = _run("scontrol", "show", "config")
    except SlurmError:
        return None
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits))) if limits else None


def cancel(ids: Sequence[str]) -> None:
    for some in _batches(ids):
        _run("scancel", "--quiet", *some)


def requeue(job_id: str) -> None:
    _run("scontrol", "requeue", job_id)


def _batches(items: Sequence[str]) -> Iterator[Sequence[str]]:
    return (items[at : at + _IDS_PER_COMMAND] for at in range(0, len(items), _IDS_PER_COMMAND))


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            # Long lists of array indices are otherwise cut short.
            env=clean_environment() | {"SLURM_BITSTR_LEN": "0"},
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise SlurmError(f"{command[0]} can't be run: {error.strerror}") from error
    if done.returncode:
        said = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise SlurmError(f"{command[0]} failed: {said[-1].rstrip('.')}")
    return done.stdout


def _parse(output: str) -> Listings:
    listings = {}
    for line in output.splitlines():
        if not line.strip() or line.startswith("CLUSTER:"):
            continue
        row = re.fullmatch(r"(\d+)(?:_\[?([\d,-]+)(?:%\d+)?\]?)?\|(\w+)[^|]*\|(.*)\|(.*)", line)
        if not row:
            raise SlurmError(f"SLURM's answer can't be read: {line!r}")
        main, indices, state, reason, name = row.groups()
        for index in _expand(indices or "0"):
            listings[name, index] = Listing(f"{main}_{index}" if indices else main, state, reason)
    return listings


def _expand(indices: str) -> Iterator[int]:
    for span in indices.split(","):
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1)
